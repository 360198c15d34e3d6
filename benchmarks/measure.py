"""Timing. Processes compile side by side, then are timed one at a time while the rest wait.

A time is host wall clock for each call, with one wait after a run of calls: the median of seven.
"""

import copy
import importlib
import multiprocessing
import resource
import statistics
import sys
import time
import traceback
from contextlib import suppress

import numpy as np

from . import libraries
from .fingerprints import checked_part, fingerprint
from .registry import SUITES, WORKLOADS

TIMING_LIMIT_S = 60
WARM_UP_CALLS = 24  # every library has by then recorded the graphs that it will replay
LATE, DIED = LOST = {"failed": "no answer in time"}, {"failed": "the process died"}


def peak_resident_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def warm_up(L, name, options):
    """`run(calls)`, and what the first call showed."""
    workload, device = WORKLOADS[name], options.device
    step, state, data = workload.build(L, np.random.default_rng(0), **workload.sizes[device])
    before, suite = copy.deepcopy(checked_part(state)), SUITES[workload.suite]
    tf32 = workload.uses_tf32(device, options.precision)
    resident, start = peak_resident_bytes(), time.perf_counter()
    run = L.prepare(step, state, data, tf32=tf32, compiled=suite.compiled)
    first = run(1)
    result = {"first_call_s": time.perf_counter() - start}
    if not suite.sweep:  # in a shared process the peak may be another row's
        try:
            on_gpu = device == "gpu"
            result["peak_bytes"] = L.peak_bytes() if on_gpu else peak_resident_bytes() - resident
        except (AttributeError, KeyError, TypeError) as error:
            print(f"{name}: {L.package} gave no peak memory: {error!r}", file=sys.stderr)
    result["fingerprint"] = fingerprint(L, before, *first)
    del first
    run(WARM_UP_CALLS if options.device == "gpu" else 2)
    return run, result


def microseconds(run, window_s):
    def seconds(calls):
        start = time.perf_counter()
        run(calls)
        return (time.perf_counter() - start) / calls

    calls = 1
    while (each := seconds(calls)) * calls < window_s / 10:
        calls *= 4
    calls = max(1, round(window_s / each))
    return 1e6 * statistics.median(seconds(calls) for _ in range(7))


def failure(error):
    traceback.print_exception(error, limit=-8)
    return {"failed": f"{type(error).__name__}: {error}"[:300]}


def print_profile(name, run):
    print(f"Profile of {name}")
    try:
        with importlib.import_module("genesis_fn.profiler").profile() as profile:
            run(1)
        profile.print_stats()
    except Exception as error:  # the time still counts
        failure(error)
    sys.stdout.flush()


def worker(pipe, library, names, options):
    """Sends "ready", waits to be told to go, then sends each name's result."""
    runs, results = {}, {}
    for name in names:
        try:
            L = libraries.load(library, options.device)
            runs[name], results[name] = warm_up(L, name, options)
        except Exception as error:
            results[name] = failure(error)
    pipe.send("ready")
    pipe.recv()
    for name, result in results.items():
        if name in runs:
            try:
                sweep = SUITES[WORKLOADS[name].suite].sweep
                result["us"] = microseconds(runs[name], 0.01 if sweep else 0.08)
            except Exception as error:
                result = failure(error)
            if options.profile and library == "genesis_fn":
                print_profile(name, runs[name])
        pipe.send(result)


def receive(pipe, timeout):
    try:
        return pipe.recv() if pipe.poll(timeout) else LATE
    except (EOFError, ConnectionError):
        return DIED


def measure_together(jobs, options):
    """Yield `(name, library, result)`. A job is a library and the names that its process runs."""
    context = multiprocessing.get_context("spawn")  # a forked process cannot use CUDA
    started = {}
    try:
        for library, names in jobs:
            ours, theirs = context.Pipe()
            process = context.Process(target=worker, args=(theirs, library, names, options))
            process.start()
            theirs.close()
            started[ours] = library, names, process
        deadline, answers = time.monotonic() + options.compile_limit, {}
        for pipe, (*_, process) in started.items():
            answers[pipe] = receive(pipe, max(0, deadline - time.monotonic()))
            if answers[pipe] != "ready":
                process.kill()
        for pipe, (library, names, process) in started.items():
            alive = answers[pipe] == "ready"
            if alive:
                with suppress(ConnectionError):
                    pipe.send("go")
            for name in names:
                result = receive(pipe, TIMING_LIMIT_S) if alive else answers[pipe]
                if result in LOST:
                    alive, answers[pipe] = False, result
                yield name, library, result
            process.kill()  # quicker than its own exit, and it frees the device for the next
            process.join()
    finally:
        for *_, process in started.values():
            process.kill()


def measure(pairs, options):
    """Yield a result for each `(name, library)`, with `options.workers` processes at most."""
    jobs, swept = [], {}
    for name, library in pairs:
        if SUITES[WORKLOADS[name].suite].sweep:
            swept.setdefault(library, []).append(name)
        else:
            jobs.append((library, [name]))
    for library, names in swept.items():
        shares = min(len(names), max(1, options.workers // len(swept)))
        jobs += [(library, names[share::shares]) for share in range(shares)]
    for start in range(0, len(jobs), options.workers):
        yield from measure_together(jobs[start : start + options.workers], options)
