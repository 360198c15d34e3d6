"""A kernel as the cost model sees it: groups of axes, and the work that varies along each."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.build import weight
from genesis_fn.backends.compiler.kernel import Kernel
from genesis_fn.backends.compiler.lower import TINY
from genesis_fn.backends.compiler.nodes import (
    FOLDS,
    INDEX_OPS,
    Node,
    axes_of,
    earliest_first,
    footprint,
    ordered,
    postorder,
)
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core.dtypes import HALVES

from .layouts import LaidOut

Groups = tuple[int, ...]
HELD_ROW, SHORT_INNER, FEW_OPERANDS, LONG_SIDE = 4096, 64, 8, 512
ASSUMED_ITERATIONS = 64  # of a `while`


class Group(NamedTuple):
    """Axes that play one role everywhere, and are tiled as one."""

    size: int
    folded: bool  # so a block needs all of it, at once or in a loop
    whole: bool  # it must be on chip at once
    splittable: bool  # blocks may each fold a part of it, for a second kernel to finish
    run: int  # some load is the same along this many positions, like the scale of int8 weights


class Extent(NamedTuple):
    """How often something is computed."""

    groups: Groups
    passes: tuple[tuple[int, int], ...]  # (group, number of loops over it that recompute this)
    steps: int
    deferred: Groups  # splitting one of these moves it to the second kernel


class Access(NamedTuple):
    extent: Extent
    itemsize: int
    innermost: int | None
    is_load: bool
    staged: bool  # it goes to a dot through shared memory


class Dot(NamedTuple):
    extent: Extent
    rows: Groups
    columns: Groups
    inner: Groups
    unit: str
    computed: tuple[bool, bool]  # for each operand, whether it is more than a load
    warpgroups: bool = True


class Workload(NamedTuple):
    groups: tuple[Group, ...]
    work: tuple[tuple[Extent, float], ...]
    accesses: tuple[tuple[Access, int], ...]
    dots: tuple[tuple[Dot, int], ...]
    folds: tuple[tuple[tuple[Extent, Groups, bool], int], ...]  # what is folded; whether by a dot
    live: tuple[tuple[tuple[Groups, float], ...], ...]  # registers in use at each fold
    nesting: frozenset[tuple[int, int]]  # a loop over the first must enclose one over the second
    traffic: int
    background: bool
    masked: Groups  # a mask on positions relates these, so a loop may skip half its steps
    narrow: tuple[tuple[Extent, int], ...]  # accesses that move one element at a time
    apart: tuple[tuple[Extent, int], ...]  # sums beside the dots, in another layout than theirs
    networks: tuple[tuple[Extent, int, bool], ...]  # the group sorted; whether only merged
    atomic: bool

    @property
    def sequential(self) -> bool:
        return any(extent.steps > 1 for extent, _ in self.work)

    @property
    def sums_both_ways(self) -> bool:
        """Whether it sums a large table, and blocks can share out neither side without a split."""
        long = [group for group in self.groups if group.size >= LONG_SIDE]
        return not self.dots and len(long) == 2 and all(group.splittable for group in long)


def _size(axes: Iterable[Node]) -> int:
    return math.prod(axis.size for axis in axes)


def _accesses(nodes: Iterable[Node]) -> list[Node]:
    """Loads and stores, the largest first."""
    found = [node for node in nodes if node.op in ("load", "store")]
    return sorted(found, key=lambda node: (-footprint(node), node.op == "load"))


@lru_cache(maxsize=1024)  # a growing kernel is described again for each value that may join it
def _innermost(access: Node) -> Node | None:
    address = access.args[0]
    axes = ordered(axis for axis in address.axes if not axis.sequential)
    best = min(axes, key=lambda axis: ix.stride(address, axis), default=None)
    return best if best is not None and ix.stride(address, best) <= 16 else None


@lru_cache(maxsize=1024)
def _is_vector(access: Node) -> bool:
    """Whether its runs of adjacent elements all start at multiples of 8 bytes."""
    coefficients, start = ix.terms(access.args[0])
    run = 1
    for atom, step in sorted(coefficients.items(), key=lambda term: abs(term[1])):
        if step == run and atom.op in ("axis", "modulo"):
            run *= atom.high + 1
        else:
            start = math.gcd(start, step)
    return run > 1 and start * access.dtype.itemsize % 8 == 0


def _shortest_run(nodes: Iterable[Node], axes: Sequence[Node]) -> int:
    """Among the loads that follow only the outer of `axes`, the least size of the rest."""
    followed = ([a in n.axes for a in reversed(axes)] for n in nodes if n.op == "load")
    counts = [own.index(True) for own in followed if True in own and not own[0]]
    return _size(axes[-min(counts) :]) if counts else 0


def _masks(nodes: Iterable[Node]) -> list[Node]:
    """The conditions on positions that selects depend on."""
    conditions = [node.args[0] for node in nodes if node.applies(ew.select_p)]
    found = []
    while conditions:
        node = conditions.pop()
        if node.op == "nonnegative":
            found.append(node)
        elif node.op == "all" or node.applies(ew.or_p, ew.not_p):
            conditions += set(node.args)
    return found


def _sides_of_table(nodes: Sequence[Node]) -> list[frozenset[Node]]:
    """The axes of the rows' and of the columns' operands, where each element needs many of both.

    A tile that has both sides loads them once, and not once for each element.
    """
    folded = {axis for node in nodes if node.op in FOLDS for axis in node.attr.axes}
    loads: Counter[frozenset[Node]] = Counter()
    for node in nodes:
        if node.op == "load":
            loads[node.axes - folded] += _size(node.axes & folded)
    many = [axes for axes, count in loads.items() if count > FEW_OPERANDS]
    return [a for a in many if any(min(_size(a - b), _size(b - a)) > TINY for b in many)]


def axis_groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """The groups, and the axes within each, from the outermost in memory to the innermost."""
    accesses, dots = _accesses(nodes), sum(node.op == "dot" for node in nodes)
    masks = set(_masks(nodes) if dots > 1 else ())
    roles: dict[Node, list[Any]] = defaultdict(list)
    for number, node in enumerate(nodes):
        parts: Sequence[Iterable[Node]] = ()
        if node.op == "axis":
            roles[node] += ()
        elif node.op in FOLDS:
            parts = node.attr.axes, *(arg.axes for arg in node.args[: 1 + (node.op == "dot")])
        elif node.op in ("store", "carry"):
            parts = [node.axes]
        elif node.op in ("rename", "along"):
            parts = [arg.axes for arg in node.args[1:]]
        elif node in masks:
            parts = [node.axes]
        for part, axes in enumerate(parts):
            for axis in axes:
                roles[axis].append((number, part))
    # A transposition needs a tile with both of the axes that are contiguous somewhere.
    largest = footprint(accesses[0]) if accesses and not dots else math.inf
    contiguous = {_innermost(a) for a in accesses if 4 * footprint(a) >= largest}
    if len(contiguous - {None}) > 1:
        for axis in filter(None, contiguous):
            roles[axis].append(axis)
    for side in () if dots else _sides_of_table(nodes):
        for axis in side:
            roles[axis].append(side)
    grouped: dict[Any, list[Node]] = defaultdict(list)
    for axis in ordered(roles):
        if not axis.sequential:
            grouped[tuple(roles[axis])].append(axis)

    def outermost_first(axis: Node) -> float:
        return -next((ix.stride(a.args[0], axis) for a in accesses if axis in a.args[0].axes), 0)

    groups = [sorted(axes, key=outermost_first) for axes in grouped.values()]
    # Threads lie along the last group, so on a tie that is the one with the most sums over it.
    sums = Counter(axis for node in nodes if node.op == "reduce" for axis in node.attr.axes)
    return sorted(groups, key=lambda axes: (outermost_first(axes[-1]), sums[axes[-1]]))


def folds_over(node: Node, axis: Node) -> bool:
    return node.op in FOLDS and axis in node.attr.axes


def pass_numbers(nodes: Sequence[Node], axis: Node) -> dict[Node, int]:
    """For each node, how many passes over `axis` must end before it can be computed."""
    level: dict[Node, int] = {}
    for node in nodes:
        waits = node.op != "running"
        level[node] = max(
            [level[a] + (waits and folds_over(a, axis)) for a in node.args], default=0
        )
    return level


def _pass_counts(nodes: Sequence[Node], axis: Node, level: dict[Node, int]) -> dict[Node, int]:
    bits: dict[Node, int] = defaultdict(int)
    for node in reversed(nodes):
        if folds_over(node, axis) or (node.op == "store" and axis in node.axes):
            bits[node] = 1 << level[node]
        for arg in node.args:
            if axis in arg.axes:
                bits[arg] |= bits[node]
    return {node: mask.bit_count() for node, mask in bits.items() if mask & (mask - 1)}


def first_half(kernel: Kernel, axis: Node) -> tuple[list[Node], list[Node]]:
    """The folds over `axis`, and the statements that do not wait for them."""
    level = pass_numbers(kernel.nodes, axis)
    joined = [n for n in kernel.nodes if n.op == "terms" and axis in n.attr.axes]
    parts = {term for node in joined for term in node.args}
    folds = [n for n in kernel.nodes if folds_over(n, axis) and n not in parts] + joined
    return folds, [statement for statement in kernel.statements if not level[statement]]


def _instructions(node: Node) -> float:
    if node.op == "apply":
        return weight(node.attr[0])
    if node.op == "along":
        steps = math.log2(node.args[1].size)
        return {"sort": steps**2 / 2, "merge": steps}.get(node.attr, 2) * node.dtype.itemsize
    if node.op in ("quotient", "modulo", "checked"):
        return 3
    return 0.25 if node.op in INDEX_OPS or node.op in ("load", "store") else node.op != "dot"


def dot_unit(node: Node) -> str:
    half = node.args[0].dtype in HALVES or node.attr.precision == "bfloat16"
    return "half" if half else str(node.attr.precision)


def describe(kernel: Kernel, groups: Sequence[Sequence[Node]]) -> Workload:
    nodes = kernel.nodes
    number = {axis: n for n, axes in enumerate(groups) for axis in axes}
    folds = [node for node in nodes if node.op in FOLDS]
    has_loop = any(node.op == "loop" for node in nodes)
    cache: dict[frozenset[Node], Groups] = {}

    def among(axes: frozenset[Node]) -> Groups:
        if axes not in cache:
            cache[axes] = tuple(sorted({number[axis] for axis in axes if axis in number}))
        return cache[axes]

    folded = {g for node in folds for g in among(node.attr.axes)}
    whole = {g for node in folds if node.attr.recomputed for g in among(node.attr.axes)}
    whole.update(among(kernel.on_chip))
    contiguous = _innermost(_accesses(nodes)[0]) if not has_loop else None
    for node in nodes:
        if node.op in ("rename", "along"):
            whole.update(number[axis] for axis in node.args[1:])
        elif node.op == "carry":
            whole.update(folded.intersection(among(node.axes)))
    passes, early, described = {}, {}, []
    for g, axes in enumerate(groups):
        splittable = False
        if g in folded and g not in whole:
            axis, level = axes[0], pass_numbers(nodes, axes[0])
            passes[g] = _pass_counts(nodes, axis, level)
            # Reading a short row again in each pass measures slower than holding it.
            if (
                passes[g]
                and contiguous in axes
                and math.prod(a.size for a in axes) <= HELD_ROW
                and all(node.op != "dot" for node in folds)
            ):
                whole.add(g)
            waits = (n for n in nodes if axis in n.axes and (level[n] or n.op == "running"))
            if not has_loop and next(waits, None) is None:
                first_folds, statements = first_half(kernel, axis)
                kept = set(postorder([*first_folds, *statements]))
                # The second kernel is priced as elementwise work, so it may have no folds.
                if splittable := kept.issuperset(folds):
                    early[g] = kept
        run = _shortest_run(nodes, axes) if g in folded and len(axes) > 1 else 0
        described.append(Group(_size(axes), g in folded, g in whole, splittable, run))

    def extent(node: Node) -> Extent:
        axes = node.axes | node.attr.axes if node.op in FOLDS else node.axes
        counts = (
            a.size if a.size < 2**31 - 1 else ASSUMED_ITERATIONS for a in axes if a.sequential
        )
        return Extent(
            among(axes),
            tuple((g, counted[node]) for g, counted in passes.items() if node in counted),
            math.prod(counts) if has_loop else 1,
            tuple(g for g, kept in early.items() if node not in kept),
        )

    added = {term for node in nodes if node.op == "terms" for term in node.args[1:]}
    after_dots: set[Node] = set()
    for node in nodes:
        if node.op == "dot" or not after_dots.isdisjoint(node.args):
            after_dots.add(node)
    apart = Counter(extent(node) for node in folds if after_dots and node not in after_dots)
    narrow = Counter(extent(node) for node in _accesses(nodes) if not _is_vector(node))
    networks = [node for node in nodes if node.op == "along" and node.attr in ("sort", "merge")]
    staged = {
        arg for node in folds if node.op == "dot" for arg in node.args[:2] if arg.op == "load"
    }
    # Operands that are not streamed are put in the warpgroups' layout once.
    streams = any(
        _size(n.attr.axes) > SHORT_INNER and _size(x.axes - n.attr.axes) > TINY
        for n in folds
        for x in staged.intersection(n.args)
    )
    work: dict[Extent, float] = defaultdict(float)
    accesses: Counter[Access] = Counter()
    dots: Counter[Dot] = Counter()
    moved: Counter[Any] = Counter()
    for node in nodes:
        if node.op in ("axis", "constant", "loop"):
            continue
        where = extent(node)
        work[where] += _instructions(node)
        if node.op in ("load", "store"):
            inner = _innermost(node)
            innermost = None if inner is None else number[inner]
            kind = node.op == "load", node in staged
            accesses[Access(where, node.dtype.itemsize, innermost, *kind)] += 1
            moved[node.attr if node.op == "load" else node.attr[0]] += footprint(node)
        elif node.op == "dot":
            x, y, inner_axes = node.args[0], node.args[1], node.attr.axes
            sides = among(x.axes - y.axes - inner_axes), among(y.axes - x.axes - inner_axes)
            unit, computed = dot_unit(node), (x.op != "load", y.op != "load")
            held = has_loop or (unit == "tensorfloat32" and not streams)
            warpgroups = unit == "half" or held or isinstance(node.attr.precision, LaidOut)
            dots[Dot(where, *sides, among(inner_axes), unit, computed, warpgroups)] += 1

    order = postorder([*earliest_first(folds), *kernel.statements])  # as they are emitted
    last_use = {arg: node for node in order for arg in node.args}
    live: dict[Node, tuple[Groups, float]] = {}
    snapshots = set()
    for node in order:
        if (
            node.axes
            and node.op not in (*INDEX_OPS, "store", "loop", "nonnegative", "all")
            and node not in staged
            and node not in added
        ):
            live[node] = among(node.axes), max(node.dtype.itemsize, 2) / 4
        if node.op in (*FOLDS, "loop", "along"):
            words: dict[Groups, float] = defaultdict(float)
            for key, size in live.values():
                words[key] += size
            snapshots.add(tuple(sorted(words.items())))
        for arg in node.args:
            if last_use[arg] is node:
                live.pop(arg, None)

    return Workload(
        tuple(described),
        tuple(work.items()),
        tuple(accesses.items()),
        tuple(dots.items()),
        tuple(
            Counter(
                (extent(n), among(n.attr.axes), n.op == "dot") for n in folds if n not in added
            ).items()
        ),
        tuple(sorted(snapshots)),
        frozenset(
            (f, g) for node in folds for f in among(node.axes) for g in among(node.attr.axes)
        ),
        sum(min(size, buffer.type.nbytes) for buffer, size in moved.items()),
        kernel.background,
        among(axes_of(c for c in _masks(nodes) if len(among(c.axes)) > 1)) if dots else (),
        tuple(narrow.items()),
        tuple(apart.items()),
        tuple((extent(n), number[n.args[1]], n.attr == "merge") for n in networks),
        any(node.op == "store" and node.attr[1] for node in nodes),
    )
