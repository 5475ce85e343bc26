"""Print the API reference from the docstrings: `python docs/build_api.py > docs/api.md`."""

import inspect
import re
import textwrap

import rankest_jax as rk

MODULES = [rk, rk.references, rk.kernels, rk.optimizers, rk.plot, rk.ranks, rk.models]
RESULTS = (rk.Coverage, rk.Diagnosis, rk.Estimate, rk.Prediction, rk.Region, rk.Status)


def signature(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def markdown(docstring):
    def as_list(match):
        return re.sub(r"^(\w[\w, ]*):", r"- `\1`:", textwrap.dedent(match[1]), flags=re.M)

    text = re.sub(r"^Args:\n((?: +.*\n)+)", as_list, docstring + "\n", flags=re.M)
    return re.sub(r"^(>>> .*)", r"```pycon\n\1```\n", text, flags=re.M | re.S)


def entry(name, member):
    is_called = inspect.isroutine(member) or member in (
        rk.Model,
        rk.Ragged,
        rk.Integer,
        rk.Simplex,
        rk.Circle,
    )
    call = f"`{name}{signature(member)}`\n\n" if is_called else ""
    if inspect.isclass(member) and issubclass(member, RESULTS):
        call = "Its fields are in [Reading a result](results.md).\n\n"
    return f"### `{name}`\n\n{call}{markdown(inspect.getdoc(member) or '')}"


def page():
    parts = ["# API reference\n\nThis page is built from the docstrings by `docs/build_api.py`.\n"]
    for module in MODULES:
        parts.append(f"## `{module.__name__}`\n\n{inspect.getdoc(module)}\n")
        for name in module.__all__:
            if not inspect.ismodule(member := getattr(module, name)):
                parts.append(entry(name, member))
            if member is rk.Model:
                methods = ("from_numpy", "fix", "simulate", "to_unit", "from_unit")
                parts += [entry(f"Model.{method}", getattr(member, method)) for method in methods]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
