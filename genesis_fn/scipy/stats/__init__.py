"""Distributions. Each has `logpdf` and `pdf`, or `logpmf` and `pmf`; `norm` has more."""

from . import multivariate_normal, norm
from .families import bernoulli, beta, cauchy, expon, gamma, laplace, poisson, t, uniform

__all__ = [
    "bernoulli",
    "beta",
    "cauchy",
    "expon",
    "gamma",
    "laplace",
    "multivariate_normal",
    "norm",
    "poisson",
    "t",
    "uniform",
]
