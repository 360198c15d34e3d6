"""Random whole programs under random stacks of transformations, checked on a device.

    python tests/program_generator.py --device cpu --start 0 --count 1000

prints the seed and the source of each program that disagrees, and goes on. `--show` prints every
program. `case(seed)` gives the same program and arguments again.
"""

import argparse
import math
import sys
import traceback
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from program_reference import Reference
from program_writer import NAMES, Argument, Writer

import genesis_fn as gf


class Case(NamedTuple):
    seed: int
    source: str  # defines `main`
    args: list
    in_axes: tuple | None  # where `main` is `vmap(lane, in_axes)`

    def function(self, name="main"):
        namespace = dict(NAMES)
        exec(compile(self.source, f"<program {self.seed}>", "exec"), namespace)
        return namespace[name]

    def __repr__(self):
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.args)
        return f"# seed {self.seed}: main({types})\n{self.source}"


def _listed(items):
    return "".join(f"{item}, " for item in items).rstrip()


def _transform(writer, kind, inner, arguments):
    """Lines that define a transformation of `inner`, with its name, arguments and `in_axes`."""
    name, random = writer.name(kind), writer.random
    names = _listed(x.name for x in arguments)
    floats = [n for n, x in enumerate(arguments) if "float" in x.dtype]
    chosen = sorted(random.sample(floats, random.randint(1, len(floats))))
    if kind == "vmap":
        size = random.choice([0, 1, 2, 2, 3, 3, 3, 4, 5, 5, 17, 33])
        size = size if max(math.prod(x.shape) for x in arguments) < 300 else min(size, 3)
        axes = [
            random.choice([None, None, 0, 0, random.randint(0, len(x.shape))]) for x in arguments
        ]
        axes[random.randrange(len(axes))] = 0
        arguments = [
            x if a is None else x._replace(shape=(*x.shape[:a], size, *x.shape[a:]))
            for x, a in zip(arguments, axes)
        ]
        lines = [f"lane = {inner}", f"{name} = gf.vmap(lane, {tuple(axes)})"]
        return lines, name, arguments, tuple(axes)
    if kind == "grad":
        term = random.choice(["jnp.sin(y).sum()", "(y * y).sum()", "y.sum()"])
        loss = f"lambda *xs: sum({term} for y in {inner}(*xs) if 'float' in y.dtype.name)"
        call = f"gf.value_and_grad({loss}, {tuple(chosen)})({names})"
        result = random.choice(["slopes", "(value, *slopes)"])
        lines = [f"def {name}({names}):", f"    value, slopes = {call}", f"    return {result}"]
    elif kind == "jvp":
        primals = _listed(arguments[n].name for n in chosen)
        added = [arguments[n]._replace(name=writer.name("t")) for n in chosen]
        tangents, arguments = _listed(x.name for x in added), arguments + added
        call = f"gf.jvp(lambda {primals}: {inner}({names}), ({primals}), ({tangents}))"
        result = random.choice(["pushed", "(*values, *pushed)"])
        lines = [f"def {name}({names} {tangents}):", f"    values, pushed = {call}"]
        lines.append(f"    return {result}")
    else:
        lines = [f"{name} = gf.{kind}({inner})"]
    return lines, name, arguments, None


def case(seed, featured=None):
    """`featured` names a step of `Writer` that the results then depend on."""
    with gf.default_device("cpu"):
        writer = Writer(seed)
        random = writer.random
        writer.values.append(writer.argument(writer.shape()))
        writer.steps(2 if featured else random.choice([2, 3, 5, 8, 8, 12, 16]))
        if featured:
            getattr(writer, featured)()
            writer.unary()
    extra = random.sample(writer.values, min(len(writer.values), random.choice([0, 0, 1, 2, 3])))
    last = next(value for value in reversed(writer.values) if value.is_float)
    arguments: list[Argument] = writer.arguments
    lines = [f"def base({_listed(x.name for x in arguments)}):"]
    lines += [f"    {line}" for line in [*writer.lines, f"return ({_listed([last, *extra])})"]]
    name, in_axes = "base", None
    kinds = ["grad"] * 4 + ["vmap"] * 3 + ["jvp"] * 2 + ["jit", "checkpoint"]
    stack = random.sample(kinds, random.choice([0, 1, 1, 1, 2, 2, 3]))
    if "fori_loop" in "".join(lines) or "while_loop" in "".join(lines):
        stack = stack[:2] if stack.count("grad") < 2 or writer.chance(0.2) else ["grad"]
    for kind in stack:
        more, name, arguments, in_axes = _transform(writer, kind, name, arguments)
        lines += more
    args = [x.sample(writer.numbers) for x in arguments]
    return Case(seed, "\n".join([*lines, f"main = {name}"]), args, in_axes)


cases = st.integers(0, 2**32 - 1).map(case)


def _looped(case):
    """What `vmap` should give, or None for an empty batch."""
    lane, pairs = gf.jit(case.function("lane")), list(zip(case.args, case.in_axes))
    size = case.args[case.in_axes.index(0)].shape[0]
    rows = [
        lane(*(x if axis is None else np.asarray(x.take(n, axis)) for x, axis in pairs))
        for n in range(size)
    ]
    return [np.stack(column) for column in zip(*rows)] if rows else None


def _slope_disagreements(case, main):
    """Both modes against finite differences, along one direction, where the function is smooth."""
    numbers, step = np.random.default_rng(case.seed), 1e-6
    floats = [n for n, x in enumerate(case.args) if x.dtype == np.float64]
    point = [case.args[n] for n in floats]
    direction = [np.asarray(numbers.standard_normal(x.shape)) for x in point]

    def total(*xs):
        given = dict(zip(floats, xs))
        ys = main(*(gf.numpy.asarray(given.get(n, x)) for n, x in enumerate(case.args)))
        return sum(gf.numpy.sin(y).sum() for y in ys if y.dtype == np.float64)

    before, here, after = (
        float(total(*(np.asarray(x + t * d) for x, d in zip(point, direction))))
        for t in (-step, 0, step)
    )
    left, right = (here - before) / step, (after - here) / step
    wanted = (left + right) / 2
    tolerance = 1e-4 * (1 + abs(wanted)) + 1e-8 * abs(here)
    if not abs(left - right) < tolerance:
        return
    gradient = gf.grad(total, tuple(range(len(point))))(*point)
    slopes = {
        "jvp": float(gf.jvp(total, point, direction)[1]),
        "grad": sum(np.vdot(np.asarray(g), d) for g, d in zip(gradient, direction)),
    }
    for mode, slope in slopes.items():
        if not abs(slope - wanted) < tolerance:
            yield f"{mode} gives the slope {slope}, and finite differences give {wanted}"


def disagreements(case, device="cpu"):
    """How `jit` on `device` departs from the reference. On the CPU, the rules are checked too."""
    main = case.function()
    with gf.default_device("cpu"):
        traced, operands = gf.jit(main).trace(*case.args)
        reference = Reference(traced.program, operands)
    with gf.default_device(device):
        results = gf.jit(main)(*map(gf.device_put, case.args))
        yield from (f"jit: {fault}" for fault in reference.disagreements(results))
        if device != "cpu":
            return
        results = main(*map(gf.device_put, case.args))
        yield from (f"eager: {fault}" for fault in reference.disagreements(results))
        if case.in_axes is not None and (results := _looped(case)):
            yield from (f"a loop for vmap: {fault}" for fault in reference.disagreements(results))
        narrow = any(f"float{bits}" in repr(case) for bits in (16, 32))
        nested = case.source.count("_loop(") and case.source.count("grad(") > 1
        if not narrow and not nested:  # each reverse pass through a while_loop makes four of it
            yield from _slope_disagreements(case, main)


def run(device, seeds, show=False, featured=None):
    failed = []
    for seed in seeds:
        program = f"# seed {seed}"
        try:
            program = case(seed, featured)
            faults = list(disagreements(program, device))
        except Exception:
            faults = [traceback.format_exc(limit=-6)]
        if faults or show:
            print(program, *faults, "", sep="\n", flush=True)
        failed += [seed] * bool(faults)
    print(
        f"{len(seeds) - len(failed)} of {len(seeds)} programs agree on {device}; failed: {failed}"
    )
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "interpreter", "gpu"], default="cpu")
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--show", action="store_true", help="print the programs that agree too")
    parser.add_argument("--featured", help="a step that each program has, like long_attention")
    options = parser.parse_args()
    seeds = range(options.start, options.start + options.count)
    sys.exit(bool(run(options.device, seeds, options.show, options.featured)))
