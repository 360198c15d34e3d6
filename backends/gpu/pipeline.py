"""From a program to commands: simplify, schedule, tile, plan memory, and write the kernels."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from genesis_fn.backends.compiler import build
from genesis_fn.backends.compiler import index as ix
from genesis_fn.backends.compiler.algebra import ALGEBRA
from genesis_fn.backends.compiler.dag import Dag
from genesis_fn.backends.compiler.hoisting import HOISTING
from genesis_fn.backends.compiler.kernel import Kernel, Opaque, Step
from genesis_fn.backends.compiler.memory import Place, Plan, plan_memory
from genesis_fn.backends.compiler.nodes import footprint
from genesis_fn.backends.compiler.pairwise import PAIRWISE
from genesis_fn.backends.compiler.schedule import schedule
from genesis_fn.backends.compiler.simplify import BASIC, Rewrites, combined, simplify
from genesis_fn.backends.report import KernelReport, summarize
from genesis_fn.primitives.collectives import Collective
from genesis_fn.primitives.control import barrier_p, callback_p, effect_p, switch_p
from genesis_fn.primitives.core import ArrayType, Program, Var, error
from genesis_fn.primitives.core.dtypes import BOOL
from genesis_fn.primitives.linalg.routines import routine_p

from .blocking import Blocked, blocked
from .chip import Chip
from .commands import (
    ERROR_SLOT,
    Branch,
    Command,
    Exchange,
    HostCall,
    Launch,
    LibraryCall,
    Repeat,
    Source,
    relocated,
)
from .convolutions import CONVOLUTIONS
from .emit import ERRORS, emit
from .layouts import LAYOUTS
from .legalize import LEGALIZE
from .sorting import SORTING
from .target import REPEAT, GpuTarget

REWRITES = combined(ALGEBRA, PAIRWISE, LAYOUTS, LEGALIZE, CONVOLUTIONS, SORTING, HOISTING, BASIC)
SHORT = 4.0  # microseconds: kernels under this share a launch with their like
MOST_PACKED = 16


class Compiled(NamedTuple):
    commands: list[Command]
    reused: dict[int, int]
    arena_bytes: int


class Pipeline:
    def __init__(self, chip: Chip, *more: Rewrites) -> None:
        self.chip, self.target, self.rewrites = chip, GpuTarget(chip), combined(*more, REWRITES)
        self.checks: list[Any] = []  # the (axis size, line) of each index check

    def simplified(self, program: Program) -> Program:
        return simplify(program, self.rewrites, self.target.runs)

    def number_of_check(self, site: Any) -> int:
        if site not in self.checks:
            self.checks.append(site)
        return self.checks.index(site) + 1

    def copy(self, source: Var, target: Var) -> Blocked:
        every = ix.fresh(source.type.size)
        return blocked(
            Kernel([build.store(target, every, build.load(source, every), [every])]), self.chip
        )[0]

    def compile(
        self, program: Program, donated: Sequence[int] = (), in_place: bool = False
    ) -> Compiled:
        """With `in_place`, the outputs replace the `donated` inputs, one for one."""
        scheduled = schedule(program, self.target)
        steps: list[Step] = []
        nested: dict[Step, list[Compiled]] = {}
        for step in scheduled.steps:
            if isinstance(step, Kernel):
                steps += blocked(step, self.chip)
                continue
            steps.append(step)
            if bodies := self.bodies(step):
                nested[step] = bodies
                arena = Var(ArrayType((max(body.arena_bytes for body in bodies),), BOOL))
                step.writes = [*step.writes, arena]

        def in_one_step(step: Step, old: Var, new: Var) -> bool:
            return isinstance(step, Blocked) and step.may_overwrite(old, new, in_place)

        copy = self.copy if in_place else None
        plan = plan_memory(steps, program.inputs, scheduled.outputs, donated, in_one_step, copy)
        groups = _packed(plan)
        position = {step: n for n, group in enumerate(groups) for step in group}
        commands = []
        for group in groups:
            step = group[0]
            command = (
                self.command(step, plan, nested.get(step, ()))
                if isinstance(step, Opaque)
                else self.launch(group, plan)
            )
            command.waits_for = sorted(
                {position[earlier] for step in group for earlier in plan.waits_for[step]}
            )
            commands.append(command)
        return Compiled(commands, plan.reused, plan.arena_bytes)

    def bodies(self, step: Opaque) -> list[Compiled]:
        eq = step.equation
        if eq.primitive is REPEAT:
            state = range(len(eq.inputs) - len(eq.outputs), len(eq.inputs))
            return [self.compile(self.simplified(eq.params["body"]), state, in_place=True)]
        if eq.primitive is switch_p:
            return [self.compile(branch) for branch in eq.params["branches"]]
        on_host = eq.primitive in (barrier_p, callback_p, effect_p, routine_p)
        if not (on_host or isinstance(eq.primitive, Collective)):
            raise error(
                NotImplementedError,
                eq.primitive.name,
                "a `triton` or an `expand` rule to run on a GPU",
                "neither",
            )
        return []

    def command(self, step: Opaque, plan: Plan, bodies: Sequence[Compiled]) -> Command:
        eq = step.equation
        reads, writes = ([plan.places[var] for var in side] for side in (step.reads, step.writes))
        report = KernelReport(*summarize([eq]), step.why_separate)
        if eq.primitive is REPEAT:
            body = relocated(bodies[0].commands, reads + writes)
            return Repeat(
                writes[:1], [eq.outputs[0].type], report, eq.params["count"], bodies=[body]
            )
        if eq.primitive is switch_p:
            branches = [relocated(body.commands, reads[1:] + writes) for body in bodies]
            return Branch(reads[:1], [eq.inputs[0].type], report, bodies=branches)
        if isinstance(eq.primitive, Collective):
            types = [eq.inputs[0].type, eq.outputs[0].type]
            return Exchange(reads + writes, types, report, eq.primitive, eq.params["axis"].world)
        return (LibraryCall if eq.primitive is routine_p else HostCall)(
            reads + writes, [atom.type for atom in (*eq.inputs, *eq.outputs)], report, eq
        )

    def launch(self, kernels: Sequence[Any], plan: Plan) -> Launch:
        """One launch, in which each of `kernels` has a range of the blocks."""
        parts: dict[str, str] = {}
        buffers: list[Var] = []
        lines, blocks = [], 0
        for kernel in kernels:
            read = {plan.places[var] for var in kernel.reads if var not in kernel.updates}
            overwritten = [var for var in kernel.writes if plan.places[var] in read]
            body, own = emit(kernel, overwritten, self.number_of_check)
            if len(kernels) > 1:
                part = parts.setdefault(
                    _function("{}", len(own), body, "block"), f"part{len(parts)}"
                )
                pointers = ", ".join(f"p{len(buffers) + n}" for n in range(len(own)))
                condition = f"if (block >= {blocks}) & (block < {blocks + kernel.blocks}):"
                body = [condition, f"    {part}(block - {blocks}, {pointers})"]
            lines += body
            buffers += own
            blocks += kernel.blocks
        functions = [text.replace("{}", name, 1) for text, name in parts.items()]
        start = ["ops.start()", "block = tl.program_id(0)"]
        text = "\n\n".join([*functions, _function("kernel", len(buffers), start + lines)])
        warps, stages = max(k.tiling.warps for k in kernels), max(k.tiling.stages for k in kernels)
        warpgroups = all(dot.warpgroups for k in kernels for dot, _ in k.workload.dots)
        spills = any(k.tiling.spills for k in kernels)
        source = Source(
            text, tuple(var.type.dtype for var in buffers), warps, stages, warpgroups, spills
        )
        places = [Place(ERROR_SLOT) if var is ERRORS else plan.places[var] for var in buffers]
        written = [n for n, var in enumerate(buffers) if any(var in k.writes for k in kernels)]
        return Launch(
            places, [var.type for var in buffers], _report(kernels, source), source, blocks, written
        )


def _function(name: str, pointers: int, body: Sequence[str], *first: str) -> str:
    parameters = ", ".join([*first, *(f"p{n}" for n in range(pointers))])
    return "\n    ".join([f"@triton.jit\ndef {name}({parameters}):", *body]) + "\n"


def _packed(plan: Plan) -> list[list[Step]]:
    """The steps in launches: short kernels share one if they wait for the same, or come last."""
    awaited = {earlier for step in plan.steps for earlier in plan.waits_for[step]}
    packs: dict[Any, list[list[Step]]] = defaultdict(lambda: [[]])
    pack_of: dict[Step, list[Step]] = {}
    for step in plan.steps:
        pack = []
        if (
            isinstance(step, Blocked)
            and step.tiling.microseconds < SHORT
            and not step.workload.dots
            and step.tiling.warps <= 4
        ):
            alike = packs[frozenset(plan.waits_for[step]) if step in awaited else None]
            if len(alike[-1]) == MOST_PACKED:
                alike.append([])
            pack = alike[-1]
        pack.append(step)
        pack_of[step] = pack
    dag: Dag[Step] = Dag()
    for step in plan.steps:
        dag.add(pack_of[step][0], [pack_of[earlier][0] for earlier in plan.waits_for[step]])
    return [pack_of[step] for step in dag.order()]


def _report(kernels: Collection[Blocked], source: Source) -> KernelReport:
    moved: dict[tuple[str, Var], int] = defaultdict(int)
    flops = 0
    for kernel in kernels:
        for node in kernel.nodes:
            if node.op in ("load", "store"):
                moved[node.op, node.attr if node.op == "load" else node.attr[0]] += footprint(node)
        for dot, count in kernel.workload.dots:
            sizes = (kernel.workload.groups[g].size for g in dot.extent.groups)
            flops += 2 * count * dot.extent.steps * math.prod(sizes)
    read, written = (
        sum(min(size, var.type.nbytes) for (op, var), size in moved.items() if op == side)
        for side in ("load", "store")
    )
    tilings = (
        f"{k.blocks} blocks, tiles "
        + (" x ".join(f"{b}/{g.size}" for b, g in zip(k.tiling.blocks, k.workload.groups)) or "1")
        + "".join(f", split in {parts}" for _, parts in k.tiling.split)
        for k in kernels
    )
    estimate = max(k.tiling.microseconds for k in kernels)
    tiling = f"{'; '.join(tilings)}; {source.warps} warps, about {estimate:.1f} us"
    why = next((k.why_separate for k in kernels if k.why_separate), "")
    ops, lines = summarize(eq for kernel in kernels for eq in kernel.equations)
    return KernelReport(ops, lines, why, read, written, flops, tiling, source.text)
