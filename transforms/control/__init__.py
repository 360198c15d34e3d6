"""Loops and branches. Importing this attaches their rules to the primitives."""

from . import scan_rules, switch_rules, while_rules  # noqa: F401
from .associative import associative_scan
from .branches import cond, switch
from .loops import fori_loop, map, scan, while_loop

__all__ = ["associative_scan", "cond", "fori_loop", "map", "scan", "switch", "while_loop"]
