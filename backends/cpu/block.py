"""Writes a program as straight-line code, and decides where each value goes.

A result goes straight to its final place if that is free, else over an operand that has just
died, else into the arena.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives import shape
from genesis_fn.primitives.core import ArrayType, Atom, Equation, Literal, Primitive, Program, Var
from genesis_fn.primitives.core.dtypes import KIND

from . import scalars
from .views import Buffer, View, coalesced, long_axis_innermost, order_like
from .writer import Writer

Rule = Callable[..., None]
RULES: dict[Primitive, Rule] = {}  # each takes `(block, equation, **params)`
WORTH_REPACKING = ROW_OF_COPIES = 4096  # elements


def rule(*primitives: Primitive) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


class Block:
    """One program. Its results end up in `targets`, which may be where some of its inputs are."""

    def __init__(
        self, writer: Writer, program: Program, inputs: Sequence[View], targets: Sequence[View]
    ) -> None:
        self.writer, self.program, self.targets = writer, program, targets
        self.views: dict[Var, View] = {}
        self.numbers: dict[Atom, str] = {}  # scalars in Python's variables; they may have no view
        self.holders: dict[Buffer, dict[Var, None]] = defaultdict(dict)  # the live values in each
        self.final = {target.buffer for target in targets}
        self.allocated: set[Buffer] = set()
        self.unsettled: list[Buffer] = []  # may be free once this equation is written
        self.dying: Sequence[Var] = ()
        read = {atom for eq in program.equations for atom in eq.inputs}.union(program.outputs)
        for var, view in zip(program.inputs, inputs, strict=True):
            if var in read:
                self.bind(var, view)
        self.wishes: dict[Atom, View] = dict(zip(program.outputs, targets, strict=True))
        for eq in reversed(program.equations):
            if eq.outputs and eq.outputs[0] in self.wishes and (wish := self._wish_under(eq)):
                self.wishes.setdefault(eq.inputs[0], wish)

    def _wish_under(self, eq: Equation) -> View | None:
        """Where the operand of a view would have to be for the view to be where it is wanted."""
        wish = self.wishes[eq.outputs[0]]
        if eq.primitive is shape.reshape_p:
            return wish.reshaped(eq.inputs[0].type.shape)
        if eq.primitive is shape.transpose_p:
            return wish.transposed(np.argsort(eq.params["order"]).tolist())
        return (
            replace(wish, dtype=eq.inputs[0].type.dtype) if eq.primitive is ew.bitcast_p else None
        )

    def __getitem__(self, atom: Atom) -> View:
        return (
            self.writer.constant(atom.array.data) if isinstance(atom, Literal) else self.views[atom]
        )

    def bind(self, var: Var, view: View) -> View:
        self.release(var)
        self.views[var], self.holders[view.buffer][var] = view, None
        return view

    def release(self, var: Var) -> None:
        if (view := self.views.pop(var, None)) is not None:
            del self.holders[view.buffer][var]
            self.unsettled.append(view.buffer)

    def temporary(self, type: ArrayType, order: Sequence[int] | None = None) -> View:
        """Room that lasts for this equation, or for as long as a value is bound to it."""
        buffer = self.writer.arena.allocate(type.nbytes)
        self.allocated.add(buffer)
        self.unsettled.append(buffer)
        return View.packed(buffer, type, order)

    def copied(self, view: View, order: Sequence[int] | None = None) -> View:
        self.writer.copy(copy := self.temporary(view.type, order), view)
        return copy

    def free_wish(self, var: Var) -> View | None:
        wish = self.wishes.get(var)
        return wish if wish is not None and not self.holders[wish.buffer] else None

    def new(self, var: Var, order: Sequence[int] | None = None) -> View:
        """A place for `var` that no live value shares."""
        order = long_axis_innermost(var.type.shape) if order is None else order
        return self.bind(var, self.free_wish(var) or self.temporary(var.type, order))

    def is_writable(self, view: View) -> bool:
        return view.buffer in self.allocated or view.buffer in self.final

    def dies_with(self, view: View) -> bool:
        """Whether all that is live in the buffer is exactly `view`, and is read here last."""
        holders = self.holders[view.buffer]
        return all(var in self.dying and self.views[var] == view for var in holders)

    def spare(self, eq: Equation, atom: Atom) -> View | None:
        """The place of an operand that may be overwritten at any time during `eq`."""
        view = self[atom]
        alone = len(self.holders[view.buffer]) == 1 == eq.inputs.count(atom)
        return view if alone and atom in self.dying and self.is_writable(view) else None

    def evict(self, variables: Iterable[Var]) -> None:
        for var in list(variables):
            view = self.views[var].unrepeated()
            copy = self.copied(view, view.order)
            self.bind(var, copy.restrided(var.type.shape, copy.strides))

    def updatable(self, eq: Equation, atom: Atom, var: Var) -> View:
        """A place for `var` that holds `atom`: the same one, if `atom` is no longer needed."""
        view = self[atom]
        if atom in self.dying and eq.inputs.count(atom) == 1 and self.is_writable(view):
            others = [other for other in self.holders[view.buffer] if other is not atom]
            if view.is_dense and sum(other.type.size for other in others) < view.size:
                self.evict(others)
                return self.bind(var, view)
        self.writer.copy(out := self.new(var), view)
        return out

    def over_operands(self, var: Var, operands: Sequence[View]) -> View:
        """A place for an elementwise result."""
        wish, order = self.wishes.get(var), order_like(var.type.shape, operands)
        strides = View.packed(Buffer(self.writer.top), var.type, order).strides
        fitting = [x for x in operands if x.strides == strides and x.type == var.type]
        fitting.sort(key=lambda x: x.buffer in self.final)
        for place in [wish, *fitting] if wish else fitting:
            aligned = all(x == place for x in operands if x.buffer is place.buffer)
            if aligned and self.is_writable(place) and self.dies_with(place):
                return self.bind(var, place)
        return self.bind(var, self.temporary(var.type, order))

    def elementwise(self, ufunc: Any, var: Var, operands: Sequence[View]) -> None:
        out = self.over_operands(var, operands)
        if out.size >= WORTH_REPACKING:
            operands = [self._adjacent(x, out) for x in operands]
            if ufunc in (np.maximum, np.minimum) and out.is_dense:
                return self._against_rows(ufunc, out, operands)
        return self.writer.apply(ufunc, out, *operands)

    def _against_rows(self, ufunc: Any, out: View, operands: Sequence[View]) -> None:
        """These two use vector instructions with a row of copies of a number, but not with it."""
        out, *operands = coalesced([x.transposed(out.order) for x in (out, *operands)])
        length = math.gcd(out.size, ROW_OF_COPIES)
        if len(out.shape) == 1 and length * 8 >= ROW_OF_COPIES:
            out, *operands = (x.blocks(0, length) for x in (out, *operands))
            operands = [
                x if any(x.strides) else self.copied(x.at([0])).broadcast(x.shape, [1])
                for x in operands
            ]
        self.writer.apply(ufunc, out, *operands)

    def _adjacent(self, x: View, out: View) -> View:
        """A much repeated operand, copied if that lets the inner loop use vector instructions."""
        small = x.unrepeated()
        if 8 * small.size > x.size or x.strides[out.order[-1]] in (0, x.dtype.itemsize):
            return x
        copy = self.copied(small, out.order)
        return copy.restrided(x.shape, copy.strides)

    def _number(self, atom: Atom) -> str:
        if isinstance(atom, Literal):
            return self.writer.number(atom.array.data)
        return self.numbers.get(atom) or f"{self.writer.name(self[atom])}[()]"

    def _store(self, atom: Atom, place: View) -> None:
        self.writer.line(f"{self.writer.name(place)}[()] = {self.numbers[atom]}")

    def write_equation(self, eq: Equation, dying: Sequence[Var]) -> None:
        self.dying = dying
        if (formula := scalars.formula(eq, self.writer)) is not None:
            value = formula.format(*map(self._number, eq.inputs))
            self.numbers[eq.outputs[0]] = name = self.writer.fresh("s")
            self.writer.line(f"{name} = {value}")
        else:
            for atom in eq.inputs:
                if isinstance(atom, Var) and atom not in self.views:
                    self._store(atom, self.new(atom))
            default = _pointwise if eq.primitive.pointwise else call_forward
            RULES.get(eq.primitive, default)(self, eq, **eq.params)
        for var in dying:
            self.release(var)
        self._free_unheld()

    def _free_unheld(self) -> None:
        for buffer in self.unsettled:
            if buffer in self.allocated and not self.holders[buffer]:
                self.allocated.remove(buffer)
                self.writer.arena.free(buffer)
        self.unsettled.clear()

    def finish(self) -> None:
        """Copy the results that are not yet in place."""
        outputs = self.program.outputs
        last = {atom: position for position, atom in enumerate(outputs)}
        unstored = {atom for atom in outputs if atom in self.numbers and atom not in self.views}
        for position, (atom, target) in enumerate(zip(outputs, self.targets)):
            if atom not in unstored and self[atom] != target:
                self.evict(self.holders[target.buffer])
                self.writer.copy(target, self[atom])
            if isinstance(atom, Var) and last[atom] == position:
                self.release(atom)
        for atom, target in zip(outputs, self.targets):
            if atom in unstored:  # last, when no live value is in its place
                self._store(atom, target)
        self._free_unheld()

    def write(self) -> None:
        for eq, dying in zip(self.program.equations, self.program.last_uses):
            self.write_equation(eq, dying)
        self.finish()


def _full_operands(block: Block, eq: Equation) -> list[View]:
    sizes = eq.outputs[0].type.shape
    return [block[x] if x.type.shape else block[x].broadcast(sizes) for x in eq.inputs]


def _pointwise(block: Block, eq: Equation, /, **params: Any) -> None:
    if not scalars.is_plain_ufunc(eq):
        return call_forward(block, eq, **params)
    return block.elementwise(eq.primitive.forward, eq.outputs[0], _full_operands(block, eq))


@rule(ew.cast_p)
def _cast(block: Block, eq: Equation, /, **params: Any) -> None:
    x, (out,) = block[eq.inputs[0]], eq.outputs
    source, target = KIND[x.dtype], KIND[out.type.dtype]
    if source == "c" or (source == "f" and target in "iu"):  # these are not NumPy's conversions
        return call_forward(block, eq, **params)
    return block.writer.copy(block.new(out, order_like(x.shape, [x])), x)


def call_forward(block: Block, eq: Equation, /, **params: Any) -> None:
    """Any other op: its NumPy rule computes a result, which is copied into place."""
    writer, forward = block.writer, eq.primitive.forward
    assert forward is not None
    function = partial(forward, **params) if params else forward
    call = writer.expression(function, *(block[atom] for atom in eq.inputs))
    assign(block, eq, call)


def assign(block: Block, eq: Equation, call: str) -> None:
    places = [
        block.writer.name(block.new(var, range(var.type.ndim))) + "[...]" for var in eq.outputs
    ]
    targets = f"[{', '.join(places)}]" if eq.primitive.multiple else places[0]
    block.writer.line(f"{targets} = {call}")
