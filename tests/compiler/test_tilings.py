"""Whichever tiling the cost model picks, the values are the same.

`TILING_SEEDS=40 pytest tests/compiler/test_tilings.py` tries more of them.
"""

import math
import os
import random
from functools import cache

import pytest
from compiled import Expected
from kernel_programs import PROGRAMS, built

import genesis_fn as gf
from genesis_fn.backends.gpu import blocking
from genesis_fn.backends.gpu.tiling import best_tilings

SEEDS = int(os.environ.get("TILING_SEEDS", 5 if gf.default_backend() == "gpu" else 2))


@cache
def prepared(name, platform):
    f, *args = built(name, platform == "gpu")
    return f, args, Expected(f, *args)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", PROGRAMS)
def test_any_tiling_gives_the_same_values(name, seed, accelerator, monkeypatch):
    choices, chosen = random.Random(f"{name} {seed}"), []

    def any_tiling(load, chip):
        # Ranks are drawn on a log scale: a refit of the model is likeliest to pick a near miss.
        possible = [t for t in best_tilings(load, chip, 10_000) if math.isfinite(t.microseconds)]
        chosen.append(possible[int((len(possible) + 1) ** choices.random()) - 1])
        return chosen[-1:]

    f, args, expected = prepared(name, accelerator.platform)
    monkeypatch.setattr(blocking, "best_tilings", any_tiling)
    results = gf.jit(f)(*args)
    assert chosen
    expected.check(results, f"with {chosen}")
