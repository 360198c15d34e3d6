"""What JAX keeps under this name."""

from . import ode

__all__ = ["ode"]
