"""Probability distributions, one module each."""

from . import multivariate_normal, norm

__all__ = ["multivariate_normal", "norm"]
