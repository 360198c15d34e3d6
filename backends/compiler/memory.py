"""Where each buffer lives, and the order that this forces on the steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from genesis_fn.primitives.control import barrier_p
from genesis_fn.primitives.core import Var

from .dag import Dag
from .kernel import Kernel, Opaque, Step

ALIGNMENT = 256
WORTH_WAITING = 1 << 22  # a buffer of this many bytes delays a step, if that lets it reuse memory
OVERLAP = 8  # steps that may still be running beside it


class Place(NamedTuple):
    """`slot` counts the inputs, then the outputs, then the arena that holds everything else."""

    slot: int
    offset: int = 0


@dataclass
class Plan:
    steps: list[Step]
    waits_for: dict[Step, list[Step]]
    places: dict[Var, Place]
    reused: dict[int, int]  # from an output's position to that of the input that it overwrites
    arena_bytes: int


Overwrites = Callable[[Step, Var, Var], bool]


class _Planner:
    def __init__(
        self, steps: Sequence[Step], inputs: Sequence[Var], outputs: Sequence[Var]
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.dag: Dag[Step] = Dag()
        self.writers: dict[Var, list[Step]] = defaultdict(list)
        self.users: dict[Var, list[Step]] = defaultdict(list)
        # Buffers that share memory form a chain: each takes over when the one before it is dead.
        self.previous: dict[Var, Var] = {}
        self.following: dict[Var, Var] = {}
        self.same: dict[Var, Var] = {}
        self.dropped: set[Step] = set()
        effects: list[Step] = []
        for step in steps:
            self.dag.add(step, [writer for var in step.reads for writer in self.writers[var]])
            if isinstance(step, Opaque) and step.equation.primitive is barrier_p:
                self.same.update(zip(step.writes, [self.same.get(v, v) for v in step.reads]))
                self.dropped.add(step)
            elif isinstance(step, Opaque) and step.equation.primitive.has_effects(
                step.equation.params
            ):
                self.dag.add(step, effects[-1:])
                effects.append(step)
            for var in step.writes:
                self.writers[var].append(step)
            for var in dict.fromkeys([*step.reads, *step.writes]):
                self.users[self.same.get(var, var)].append(step)

    def first(self, var: Var) -> Var:
        while var in self.previous:
            var = self.previous[var]
        return var

    def take_over(self, new: Var, old: Var, in_one_step: Overwrites) -> bool:
        """Put `new` where `old` is, if every use of `old` can come before `new` is written."""
        if old in self.following or old in self.outputs or old in self.same:
            return False
        writers = [step for step in self.writers[new] if new not in step.updates]
        for user in self.users[old]:
            for writer in writers:
                if self.dag.precedes(writer, user):
                    return False
                if user is writer and not (len(writers) == 1 and in_one_step(writer, old, new)):
                    return False
        for writer in writers:
            self.dag.add(writer, self.users[old])
        self.previous[new], self.following[old] = old, new
        return True

    def drop_copies(self, donated: Iterable[Var], required: Mapping[Var, Var]) -> None:
        """An update of a dead value happens in place."""
        copies = {s: s.copied for s in self.dag.before if isinstance(s, Kernel) and s.copied}
        ends: dict[Var, set[Var]] = defaultdict(set)  # the outputs that a value may be copied into
        for step, source in reversed(copies.items()):
            (new,) = step.writes
            ends[source] |= ends[new] | ({new} if new in self.outputs else set())
        spare = set(donated)
        for step, source in copies.items():
            (new,) = step.writes
            if source in self.inputs:
                reached = ends[new] | ({new} if new in self.outputs else set())
                if source not in spare or any(
                    required.get(y, source) is not source for y in reached
                ):
                    continue
            if self.take_over(new, source, lambda *_: True):
                self.dropped.add(step)

    def reuse(self, output: Var, given: Var, in_one_step: Overwrites) -> bool:
        start, end = self.first(output), given
        if start in self.inputs:
            return start is given
        while end in self.following:
            end = self.following[end]
        return self.take_over(start, end, in_one_step)

    def may_follow(self, writers: list[Step], users: list[Step], size: int, gap: int) -> bool:
        """Whether to write `size` bytes over what `users` needed until `gap` steps ago."""
        if gap <= 0:
            return False
        if size >= WORTH_WAITING and (gap > OVERLAP or size >= 64 * WORTH_WAITING):
            return True
        return all(self.dag.precedes(user, writer) for user in users for writer in writers)

    def lay_out(self, order: Sequence[Step], buffers: Iterable[Var]) -> tuple[dict[Var, int], int]:
        """Offsets in the arena for chains of buffers, each named by its first."""
        time = {step: number for number, step in enumerate(order)}
        users: dict[Var, list[Step]] = defaultdict(list)
        for var in buffers:
            users[self.first(var)] += self.users[var]
        born = sorted(users, key=lambda var: min(time[step] for step in users[var]))
        offsets: dict[Var, int] = {}
        spans: list[tuple[int, int, list[Step], int]] = []  # start, end, last users, their time
        top = 0
        for var in born:
            size = -(-var.type.nbytes // ALIGNMENT) * ALIGNMENT
            writers = [step for step in self.writers[var] if var not in step.updates]
            now = min(time[step] for step in users[var])

            first = 0
            for number, span in enumerate(spans):
                if not self.may_follow(writers, span[2], size, now - span[3]):
                    first = number + 1
                elif span[1] - spans[first][0] >= size:
                    break
            start = spans[first][0] if first < len(spans) else top
            taken = [span for span in spans[first:] if span[0] < start + size]
            for writer in writers:
                self.dag.add(writer, [step for span in taken for step in span[2]])
            rest = [(start + size, *span[1:]) for span in taken[-1:] if span[1] > start + size]
            last = max(time[step] for step in users[var])
            spans[first : first + len(taken)] = [(start, start + size, users[var], last), *rest]
            offsets[var], top = start, max(top, start + size)
        return offsets, top


def plan_memory(
    steps: Sequence[Step],
    inputs: Sequence[Var],
    outputs: Sequence[Var],
    donated: Sequence[int],
    in_one_step: Overwrites,
    copy: Callable[[Var, Var], Step] | None = None,
) -> Plan:
    """Plan the steps, with results in the memory of `donated` inputs where that is safe.

    `in_one_step(step, old, new)` says whether a step that reads `old` may write `new` over it. With
    `copy`, each output must end up in the donated input of the same rank, by a copy if need be.
    """
    planner = _Planner(steps, dict.fromkeys(inputs), dict.fromkeys(outputs))  # type: ignore[arg-type]
    spare = [inputs[position] for position in donated]
    required = dict(zip(outputs, spare)) if copy else {}
    planner.drop_copies(spare, required)
    taken = {planner.first(output) for output in outputs}
    # A state comes back in the order that it went in. Any other pairing would shuffle the addresses
    # of a training loop, which could then not reuse its graph.
    alike: dict[int, list[Var]] = defaultdict(list)
    for var in reversed(spare):
        if var not in taken:
            alike[var.type.nbytes].append(var)
    for output in outputs:
        if planner.first(output) not in planner.inputs and output.type.size:
            for given in [required[output]] if copy else alike[output.type.nbytes][-1:]:
                planner.reuse(output, given, in_one_step)
            del alike[output.type.nbytes][-1:]

    places = {var: Place(slot) for slot, var in enumerate(inputs)}
    reused = {}
    everything = [step for step in planner.dag.before if planner.dag.is_last(step)]
    for position, output in enumerate(outputs):
        if (start := planner.first(output)) in planner.inputs:
            reused[position] = places[start].slot
        elif copy is None:
            places[start] = Place(len(inputs) + position)
        elif output.type.size:
            planner.dag.add(step := copy(output, required[output]), everything)
            planner.users[output].append(step)
    order = planner.dag.order()
    offsets, size = planner.lay_out(
        order, [v for v in planner.users if planner.first(v) not in places]
    )
    arena = len(inputs) + len(outputs)
    places.update((var, Place(arena, offset)) for var, offset in offsets.items())
    places.update((var, places[planner.first(var)]) for var in planner.users)
    places.update((var, places[same]) for var, same in planner.same.items())

    final: Dag[Step] = Dag()
    through: dict[Step, list[Step]] = {}  # a dropped step stands for what it waited for
    for step in order:
        before = [
            s for earlier in planner.dag.direct(step) for s in through.get(earlier, [earlier])
        ]
        if step in planner.dropped:
            through[step] = list(dict.fromkeys(before))
        else:
            final.add(step, before)
    return Plan(
        list(final.before), {s: final.direct(s) for s in final.before}, places, reused, size
    )
