"""Constants, and NumPy's names that need no change."""

import math

import numpy as np

from genesis_fn.primitives.core import Array

__all__ = [
    "e", "euler_gamma", "get_printoptions", "index_exp", "inf", "iterable", "nan", "ndarray",
    "newaxis", "pi", "printoptions", "s_", "set_printoptions",
]  # fmt: skip

e, pi, inf, nan, euler_gamma = math.e, math.pi, math.inf, math.nan, np.euler_gamma
newaxis = None
ndarray = Array
s_, index_exp, iterable = np.s_, np.index_exp, np.iterable
printoptions = np.printoptions
get_printoptions, set_printoptions = np.get_printoptions, np.set_printoptions
