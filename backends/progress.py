"""A line on the terminal while a compilation takes long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .report import printable

QUIET_SECONDS = 2.0
_display = threading.Lock()  # the terminal has room for one
kernels = [0, 0]  # how many of how many Triton has built, while it is at work


def _show(name: str, start: float, finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS) or not _display.acquire(blocking=False):
        return
    try:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner, console = Spinner("dots"), Console(stderr=True)
        keep = {"redirect_stdout": False, "redirect_stderr": False, "auto_refresh": False}
        with Live(spinner, console=console, transient=True, **keep) as live:  # type: ignore[arg-type]
            while True:
                built = ", {} of {} kernels".format(*kernels) if kernels[1] else ""
                seconds = time.perf_counter() - start
                spinner.update(text=Text(f"Compiling {printable(name)}: {seconds:.0f} s{built}"))
                live.refresh()
                if finished.wait(0.1):
                    break
    finally:
        _display.release()


@contextmanager
def compiling(name: str) -> Iterator[None]:
    if not getattr(sys.stderr, "isatty", bool)():
        yield
        return
    finished = threading.Event()
    thread = threading.Thread(target=_show, args=(name, time.perf_counter(), finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
