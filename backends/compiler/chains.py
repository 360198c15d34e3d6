"""Long chains of narrow matmuls over many rows, as in the derivatives of a small network.

Such a chain stores nothing if all of it is one kernel. But each part of it leaves many values for
the rest to read, so a scheduler that weighs one step at a time would never get there.
"""

from genesis_fn.primitives.core import Equation, Program

from .lower import on_tensor_cores

NARROW, MANY_ROWS = 64, 2048
SHORTEST, LONGEST = 12, 48  # matmuls; beyond that, the values no longer stay on chip


def _is_narrow(eq: Equation) -> bool:
    """Whether each of its arrays is a few columns, or many rows of them."""
    long = [[n for n in atom.type.shape if n > NARROW] for atom in (*eq.inputs, *eq.outputs)]
    return all(len(sizes) < 2 and min(sizes, default=MANY_ROWS) >= MANY_ROWS for sizes in long)


def is_narrow_chain(program: Program) -> bool:
    dots = list(filter(on_tensor_cores, program.equations))
    rows = {max(x.type.shape) for eq in dots for x in eq.inputs if max(x.type.shape) > NARROW}
    return SHORTEST <= len(dots) <= LONGEST and len(rows) == 1 and all(map(_is_narrow, dots))
