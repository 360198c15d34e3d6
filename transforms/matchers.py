"""Generated code that takes apart a tree of a known structure, several times faster than a walk."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .pytrees import Structure, flatten

Matcher = Callable[[Any], list[Any] | None]


def matcher(structure: Structure, arrays: Sequence[Any] = ()) -> Matcher:
    """A function that gives what a tree has in place of the leaves, or None if the rest differs.

    With `arrays`, it also gives None unless each leaf has the type and the home of its own there.
    """
    names: dict[str, Any] = {"flatten": flatten, "ndarray": np.ndarray}
    lines: list[str] = []
    leaves, pending = [], [("tree", structure)]

    def constant(value: Any) -> str:  # users' keys and types are passed in, never written out
        names[name := f"c{len(names)}"] = value
        return name

    while pending:
        node, part = pending.pop()
        kind, count = part.type, part.num_children
        children = [f"n{len(lines)}_{n}" for n in range(count)]
        if kind is None:
            leaves.append(node)
        elif kind in (tuple, list, dict) or part.kind.name == "NAMEDTUPLE":
            lines += [f"if type({node}) is not {constant(kind)} or len({node}) != {count}: return"]
            if kind is dict:
                lines += [f"{c} = {node}[{constant(k)}]" for c, k in zip(children, part.entries())]
            else:
                lines += [f"[{', '.join(children)}] = {node}"]
            pending += reversed(list(zip(children, part.children())))
        elif kind is type(None):
            lines += [f"if {node} is not None: return"]
        else:
            lines += [f"{node}, found = flatten({node})", f"if found != {constant(part)}: return"]
            leaves += (inner := [f"{node}_{n}" for n in range(part.num_leaves)])
            lines += [f"[{', '.join(inner)}] = {node}"]
    for leaf, x in zip(leaves, arrays):
        if type(x) is np.ndarray:
            differs = f"({leaf}.shape, {leaf}.dtype) != {constant((x.shape, x.dtype))}"
            lines += [f"if type({leaf}) is not ndarray or {differs}: return"]
        else:
            own, home = constant(x.type), constant(x.home)
            differs = f"{leaf}.type is not {own} and {leaf}.type != {own}"
            lines += [f"if {differs} or {leaf}.home is not {home}: return"]
    body = "\n        ".join([*lines, f"return [{', '.join(leaves)}]"])
    mismatch = "except (KeyError, AttributeError): return"
    exec(f"def match(tree):\n    try:\n        {body}\n    {mismatch}", names)
    return names["match"]  # type: ignore[no-any-return]
