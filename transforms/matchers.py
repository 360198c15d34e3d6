"""Generated code that takes apart a tree of a known structure, several times faster than a walk."""

from collections.abc import Callable
from typing import Any

from .pytrees import Structure, flatten

Matcher = Callable[[Any], list[Any] | None]


def matcher(structure: Structure) -> Matcher:
    """A function that gives what a tree has in place of the leaves, or None if the rest differs."""
    names: dict[str, Any] = {"flatten": flatten}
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
            leaves.append(f"*{node}")
    body = "\n        ".join([*lines, f"return [{', '.join(leaves)}]"])
    exec(f"def match(tree):\n    try:\n        {body}\n    except KeyError: return", names)
    return names["match"]  # type: ignore[no-any-return]
