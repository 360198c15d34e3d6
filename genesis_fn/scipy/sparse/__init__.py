"""Iterative solvers. There are no sparse arrays: a matrix is an array or a function."""

from . import linalg

__all__ = ["linalg"]
