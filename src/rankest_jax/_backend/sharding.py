"""Sharing a batch of work among the devices of a mesh. All else is done alike on each of them."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, PartitionSpec

from rankest_jax._backend.blocking import ceil_div, cut
from rankest_jax._backend.types import Tree

_AXIS = "share"


def as_mesh(mesh: Any) -> Mesh | None:
    """The same devices along one axis. On a user's explicit axes, sorts and loops would raise."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(
            "mesh must be a jax.sharding.Mesh, such as "
            f"jax.make_mesh((jax.device_count(),), ('devices',)); got {mesh!r}."
        )
    if not jax.sharding.get_abstract_mesh().empty:
        raise ValueError(
            "mesh= lays out its own axes. Call this outside jax.set_mesh and shard_map."
        )
    return Mesh(mesh.devices.ravel(), (_AXIS,))


def device_count(mesh: Mesh | None) -> int:
    return 1 if mesh is None else mesh.size


def sharded(function: Callable[[Tree], Tree], inputs: Tree, mesh: Mesh | None) -> Tree:
    """A batched `function` of `inputs`, whose axis 0 is split. Each device gets all results."""
    if mesh is None:
        return function(inputs)
    count = len(jax.tree.leaves(inputs)[0])

    def on_own(shares: Tree) -> Tree:
        own = jax.tree.map(lambda part: part[jax.lax.axis_index(_AXIS)], shares)
        return jax.lax.all_gather(function(own), _AXIS, tiled=True)

    shares = jax.tree.map(lambda part: cut(part, mesh.size, ceil_div(count, mesh.size)), inputs)
    whole = PartitionSpec()
    mapped = jax.shard_map(on_own, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    return jax.tree.map(lambda part: part[:count], mapped(shares))
