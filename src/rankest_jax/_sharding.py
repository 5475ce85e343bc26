"""Sharing a batch of work among the devices of a mesh. All else is done alike on each of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from rankest_jax._blocking import ceil_div, cut
from rankest_jax._types import Tree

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


def shared(function: Callable[[Tree], Tree], inputs: jax.Array, mesh: Mesh | None) -> Tree:
    """A batched `function` of `inputs`, whose axis 0 is split among the devices."""
    if mesh is None:
        return function(inputs)
    shares = cut(inputs, mesh.size, ceil_div(len(inputs), mesh.size))
    gathered = on_each_device(function, shares, mesh)
    return jax.tree.map(lambda part: jax.lax.collapse(part, 0, 2)[: len(inputs)], gathered)


def on_each_device(function: Callable[[Tree], Tree], shares: Tree, mesh: Mesh | None) -> Tree:
    """`function` of each device's entry of `shares`, stacked. Every device gets all the results."""
    if mesh is None:
        return jax.tree.map(lambda part: part[None], function(shares[0]))

    def on_own(shares: jax.Array) -> Tree:
        return jax.lax.all_gather(function(shares[jax.lax.axis_index(_AXIS)]), _AXIS)

    whole = PartitionSpec()
    mapped = jax.shard_map(on_own, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    return mapped(jnp.asarray(shares))
