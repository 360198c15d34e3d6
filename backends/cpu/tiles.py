"""The rule for a tiled region: a loop over its tiles. Threads share the outermost one."""

from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import ArrayType, Equation, Primitive, Program
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.primitives.reduce import identity_of

from . import costs
from .block import Block, rule
from .folds import fold
from .threads import MOST_THREADS, available, spread
from .tiling import TILES, Tiles, every_equation, tiled
from .views import Anchor, View
from .writer import Arena


def _combiner(eq: Equation) -> Primitive:
    return getattr(eq.primitive, "combine", ew.add_p)


def _places(block: Block, eq: Equation, tiles: Tiles) -> list[View]:
    """Where the results go. A tile may overwrite the same tile of a dead operand."""
    spares = {
        (view, axis)
        for atom, axis in zip(eq.inputs, tiles.axes)
        if axis is not None and (view := block.spare(eq, atom))
    }
    places = []
    for var, (_, axis) in zip(eq.outputs, tiles.results()):
        wish = block.wishes.get(var)
        reusable = wish is not None and (wish, axis) in spares
        spares.discard((wish, axis))
        places.append(block.bind(var, wish) if wish and reusable else block.new(var))
    return places


class _Loop:
    def __init__(self, block: Block, eq: Equation, tiles: Tiles) -> None:
        self.block, self.writer, self.tiles = block, block.writer, tiles
        self.operands = [block[atom] for atom in eq.inputs]
        self.places = _places(block, eq, tiles)
        self.axes = [axis for _, axis in tiles.results()]
        self.totals = {
            n: _combiner(by) for n, (by, axis) in enumerate(tiles.results()) if axis is None
        }

    def write_tile(self, number: Anchor, partials: dict[int, View]) -> None:
        tiles, writer = self.tiles, self.writer
        full, rest = divmod(tiles.units, tiles.units_each)
        if not rest:
            return self._write_body(number, tiles.units_each, partials)
        with writer.suite(f"if {number.name} < {full}"):
            self._write_body(writer.integer(number.name), tiles.units_each, partials)
        with writer.suite("else"):
            return self._write_body(writer.integer(number.name), rest, partials)

    def _write_body(self, number: Anchor, units: int, partials: dict[int, View]) -> None:
        def tile(view: View, axis: int | None) -> View:
            if axis is None:
                return view
            unit = view.shape[axis] // self.tiles.units
            stride = view.strides[axis] * unit * self.tiles.units_each
            return view.part(axis, 0, unit * units).moved(number, stride)

        inputs = list(map(tile, self.operands, self.tiles.axes))
        targets = [
            partials.get(n) or tile(*pair) for n, pair in enumerate(zip(self.places, self.axes))
        ]
        Block(
            self.writer, tiled(self.tiles.resized(units), parallel=False), inputs, targets
        ).write()

    def in_turn(self) -> None:
        writer, places, name = self.writer, self.places, self.writer.fresh("tile")
        partials = {n: self.block.temporary(places[n].type, places[n].order) for n in self.totals}
        for n, combine in self.totals.items():
            writer.fill(places[n], identity_of(combine, places[n].dtype))
        with writer.suite(f"for {name} in range({self.tiles.count})"):
            self.write_tile(writer.anchor(name), partials)
            for n, combine in self.totals.items():
                writer.apply(combine.forward, places[n], places[n], partials[n])

    def in_parallel(self) -> None:
        """Each tile keeps its own totals, so their sum is the same with any number of threads."""
        block, writer, count = self.block, self.writer, self.tiles.count
        stacks = {}
        for n in self.totals:
            place = self.places[n]
            order = [0, *(axis + 1 for axis in place.order)]
            stacks[n] = block.temporary(ArrayType((count, *place.shape), place.dtype), order)
        kernel, scratch, name = map(writer.fresh, ("kernel", "scratch", "tile"))
        outer, writer.in_tile = writer.arena, True
        with writer.suite(f"def {kernel}({scratch}, tiles)"):
            writer.arena = own = Arena(writer.anchor(scratch))
            with writer.suite(f"for {name} in tiles"):
                number = writer.anchor(name)
                self.write_tile(number, {n: stack.row(number) for n, stack in stacks.items()})
        writer.arena, writer.in_tile = outer, False
        rooms = block.temporary(ArrayType((min(writer.threads, count), max(own.size, 1)), BOOL))
        writer.call(writer.named("spread", spread), kernel, rooms, str(count))
        for n, combine in self.totals.items():
            fold(block, combine, self.places[n], stacks[n], [0])


@rule(TILES)
def _tiles(block: Block, eq: Equation, /, *, tiles: Tiles) -> None:
    loop = _Loop(block, eq, tiles)
    return loop.in_turn() if block.writer.in_tile else loop.in_parallel()


def _blas_times(program: Program) -> tuple[float, float]:
    """Its time in calls that threads speed up, and in shorter ones for which it would use them."""
    calls = [(costs.blas_seconds(eq), times) for eq, times in every_equation(program.equations)]
    threaded = sum(each * times for each, times in calls if each > costs.BLAS_STAYS_SERIAL)
    long = sum(each * times for each, times in calls if each > costs.WORTH_THREADS)
    return long, threaded - long


def threads_for(program: Program) -> int:
    """How many threads should run tiles. With 1, the cores may be left to BLAS."""
    everything = every_equation(program.equations)
    regions = [(eq.params["tiles"], n) for eq, n in everything if eq.primitive is TILES]
    if not regions:
        return 1
    cores = available()
    threads = min(cores, MOST_THREADS)
    saved = sum(
        times * sum(map(costs.seconds, tiles.body.equations)) * (1 - 1 / min(threads, tiles.count))
        for tiles, times in regions
    )
    return threads if saved > _blas_times(program)[0] * (1 - 1 / cores) else 1


def has_mostly_short_blas_calls(program: Program) -> bool:
    """Its threads gain little on those, and on a busy machine each waits milliseconds for them."""
    long, short = _blas_times(program)
    return short > long
