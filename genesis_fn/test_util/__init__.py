"""Tools for testing your own derivatives. `test_util.strategies` needs Hypothesis."""

from importlib import import_module as _import_module
from typing import Any as _Any

from .gradients import check_grads

__all__ = ["check_grads"]


def __getattr__(name: str) -> _Any:
    if name in ("strategies", "arrays", "pytrees", "shapes", "like"):
        module = _import_module(".strategies", __name__)
        return getattr(module, name, module)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
