"""docs/api.md lists every public name, and no other."""

import importlib
import pkgutil
import re
import types
from pathlib import Path

import pytest

import genesis_fn as gf

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"(?ms)^## `([\w.]+)`\n(.*?)(?=^## |\Z)", PAGE))
INTERNAL = {"backends", "primitives", "transforms", "checkpoints", "placement"}


def public_names(module):
    own = (name for name, value in vars(module).items() if not isinstance(value, types.ModuleType))
    names = getattr(module, "__all__", None) or [*own, *vars(module).get("_LOADED_LATER", ())]
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("name", SECTIONS)
def test_a_section_lists_its_modules_names(name):
    listing = SECTIONS[name].strip().split("\n\n")[-1]
    listed = set(re.findall(r"`(\w+)`", re.sub(r"(?m) \| .*", "", listing)))
    assert listed == public_names(importlib.import_module(name))


def test_every_public_module_has_a_section():
    modules = {module.name for module in pkgutil.iter_modules(gf.__path__)} - INTERNAL - {"scipy"}
    modules |= {f"scipy.{name}" for name in gf.scipy.__all__}
    modules ^= {"experimental", "experimental.ode", "scipy.sparse", "scipy.sparse.linalg"}
    assert {f"genesis_fn.{name}" for name in modules if name[0] != "_"} <= SECTIONS.keys()
