"""The library's own primitives. Run as a script, it prints their names."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import genesis_fn
from genesis_fn.primitives.core import REGISTRY


def import_all(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not module.name.endswith(("__main__", "backends")):
            imported = importlib.import_module(module.name)
            if module.ispkg:
                import_all(imported)


def library_primitives():
    """A fresh process lists them, because other tests register primitives of their own."""
    run = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    root = Path(genesis_fn.__file__).parent.parent
    names = subprocess.check_output([sys.executable, "-c", run, __file__], cwd=root, text=True)
    return {name: REGISTRY[name] for name in sorted(names.split())}


import_all(genesis_fn)

if __name__ == "__main__":
    print(*REGISTRY)
