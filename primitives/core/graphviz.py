"""A program as a graph in Graphviz's DOT language."""

import itertools
from collections.abc import Iterator

from .program import Atom, Literal, Program, plain_params


def _label(*lines: object) -> str:
    """A quoted string in which nothing from users has any meaning."""

    def escaped(line: object) -> str:
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(line))
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return '"' + "\\n".join(map(escaped, lines)) + '"'


def _statements(program: Program, numbers: Iterator[int], owner: str = "") -> Iterator[str]:
    makers: dict[Atom, str] = {}

    def node(shape: str, operands: tuple[Atom, ...], *lines: object) -> tuple[str, list[str]]:
        name = f"n{next(numbers)}"
        constants = [f"with {x.array.data}" for x in operands if isinstance(x, Literal)]
        edges = [
            f"{makers[x]} -> {name} [label={_label(x.type)}];" for x in operands if x in makers
        ]
        return name, [f"{name} [shape={shape}, label={_label(*lines, *constants)}];", *edges]

    for position, var in enumerate(program.inputs):
        makers[var], statements = node("ellipse", (), f"input {position}")
        yield from statements
    for eq in program.equations:
        name, statements = node("box", eq.inputs, eq.primitive, *plain_params(eq.params))
        makers.update(dict.fromkeys(eq.outputs, name))
        yield from statements
        for key, value in eq.params.items():
            for inner in Program.within({key: value}):
                yield f"subgraph cluster_{next(numbers)} {{ label={_label(key)};"
                *inside, link = _statements(inner, numbers, name)
                yield from (*inside, "}", link)
    name, statements = node("ellipse", program.outputs, "return")
    yield from statements
    if owner:
        yield f"{name} -> {owner} [style=dashed];"


def to_dot(program: Program) -> str:
    return "\n".join(["digraph program {", *_statements(program, itertools.count()), "}\n"])
