"""Time genesis_fn beside its peers. A time counts only if the results agree."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from rich.console import Console

from . import report
from .measure import measure
from .registry import SUITES, WORKLOADS

CACHES = ("GENESIS_FN_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
LIBRARIES = (
    "genesis_fn genesis_fn-eager jax jax-tuned jax-eager torch torch-tuned torch-eager autograd"
)


def read_options(argv):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)

    def saved_run(path):
        try:
            return json.loads(Path(path).read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            parser.error(f"cannot read a run from {path}: {error}")

    add = parser.add_argument
    add("names", nargs="*", help="workloads, or patterns such as 'bf16/*'; default: the suite's")
    add("--suite", choices=SUITES, action="append", help="may be repeated; default: main")
    add("--device", choices=["cpu", "gpu"], default="gpu" if shutil.which("nvidia-smi") else "cpu")
    add("--libraries", help=f"the subject, then its peers, with commas, among: {LIBRARIES}")
    add("--precision", choices=["float32", "tf32"], default="tf32", help="of float32 GPU matmuls")
    add("--workers", type=int, help="processes at once; default: 20 on a GPU, else one a core")
    add("--compile-limit", type=float, default=180, metavar="S", help="for those processes")
    add("--cold", action="store_true", help="start with empty compile caches")
    add("--profile", action="store_true", help="list the kernels of one call of genesis_fn")
    add("--json", type=Path, metavar="FILE", help="save the results as they arrive")
    add("--reuse", type=saved_run, metavar="FILE", help="take the peers' results from this run")
    add("--show", type=saved_run, metavar="FILE", help="print this run; measure nothing")
    add("--markdown", action="store_true", help="print the table as Markdown")
    options = parser.parse_intermixed_args(argv)

    on_gpu = options.device == "gpu"
    options.precision = options.precision if on_gpu else "float32"
    options.workers = max(1, options.workers or (20 if on_gpu else os.cpu_count()))
    suites = options.suite or (SUITES if options.names else ["main"])
    known = [
        k for k, w in WORKLOADS.items() if w.suite in suites and w.sizes[options.device] is not None
    ]
    for pattern in options.names:
        if not any(fnmatch(name, pattern) for name in known):
            parser.error(f"no workload on the {options.device} matches {pattern!r}")
    options.names = [k for k in known if any(fnmatch(k, p) for p in options.names or ["*"])]
    if unknown := {*(options.libraries or "jax").split(",")} - {*LIBRARIES.split()}:
        parser.error(f"unknown libraries {sorted(unknown)}; choose among: {LIBRARIES}")
    if options.reuse and any(options.reuse[k] != vars(options)[k] for k in ("device", "precision")):
        parser.error("--reuse needs a run on the same device and at the same precision")
    return options


def plan(options):
    """The run with any reused results in it, and the `(name, library)` pairs left to measure."""
    rows, pairs, libraries = {}, [], {}
    for name in options.names:
        suite = SUITES[WORKLOADS[name].suite]
        peers = suite.gpu_peers if options.device == "gpu" else suite.cpu_peers
        subject, *peers = (options.libraries or f"genesis_fn,{peers}").split(",")
        earlier = options.reuse["rows"].get(name, {}) if options.reuse else {}
        rows[name] = {k: r | {"reused": True} for k, r in earlier.items() if k != subject}
        rows[name] = {k: r for k, r in rows[name].items() if not k.startswith("genesis_fn")}
        chosen = [subject] if rows[name] and not options.libraries else [subject, *peers]
        libraries |= dict.fromkeys([*chosen, *rows[name]])
        wanted = (k for k in chosen if WORKLOADS[name].runs_on(k, options.device))
        pairs += [(name, library) for library in wanted if library not in rows[name]]
    settings = {"device": options.device, "precision": options.precision}
    return settings | {"libraries": list(libraries), "verdicts": {}, "rows": rows}, pairs


def record(run, pairs, options):
    options.reuse = None  # the options are copied to every process
    for name, library, result in measure(pairs, options):
        row = run["rows"][name]
        row[library] = result
        run["verdicts"][name] = report.compare(name, row, run["libraries"][0])
        complete = all(k in row for n, k in pairs if n == name)
        verdict = " (lead {}, error {})".format(*report.verdict_cells(run["verdicts"][name]))
        said = result.get("failed") or f"{report.time_cell(result)} us"
        print(f"{name}: {library} {said}{verdict * complete}", file=sys.stderr, flush=True)
        if options.json:
            partial = options.json.with_name(options.json.name + ".partial")
            partial.write_text(json.dumps(run), encoding="utf-8")
            partial.replace(options.json)


def main(argv=None):
    """Exits with 1 if the subject failed, or its results differ from a peer's."""
    options = read_options(argv)
    run, pairs = (options.show, []) if options.show else plan(options)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        if options.cold:
            os.environ.update({cache: os.path.join(empty, cache) for cache in CACHES})
        try:
            record(run, pairs, options)
        finally:  # an interrupted run still shows what it has
            if options.markdown:
                print(report.markdown(run))
            else:
                report.print_table(run, Console(width=None if sys.stdout.isatty() else 200))
    failed = any("failed" in row.get(run["libraries"][0], {}) for row in run["rows"].values())
    return int(failed or any(v and "ratio" not in v for v in run["verdicts"].values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped"))
    sys.exit(main())
