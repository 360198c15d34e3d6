"""Integration of sampled values. `experimental.ode` integrates equations."""

from genesis_fn.numpy import trapezoid

__all__ = ["trapezoid"]
