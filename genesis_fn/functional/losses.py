"""Losses, with PyTorch's arguments."""

from typing import Any

from genesis_fn import nn
from genesis_fn import numpy as jnp
from genesis_fn._compose import expect_option, floating, fused, widened
from genesis_fn.primitives import elementwise as ew
from genesis_fn.primitives.core import Array, ShapeError, dtypes, error, operand, user_source
from genesis_fn.primitives.indexing import checked_index_p
from genesis_fn.primitives.reduce import unreduce
from genesis_fn.primitives.shape import broadcast, iota


def _reduced(op: str, losses: Array, reduction: str, total_weight: Any = None) -> Array:
    expect_option(op, "reduction", reduction, ("mean", "sum", "none"))
    if reduction == "none":
        return losses
    total = jnp.sum(widened(losses))
    if reduction == "mean":
        total = total / (losses.size if total_weight is None else total_weight)
    return ew.cast(total, losses.dtype)


@fused("reduction")
def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """The squared differences: their "mean", their "sum", or with "none" each one."""
    gap = floating("mse_loss", jnp.subtract(input, target))
    return _reduced("mse_loss", gap * gap, reduction)


@fused("reduction")
def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Array:
    """The absolute differences: their "mean", their "sum", or with "none" each one."""
    gap = floating("l1_loss", jnp.subtract(input, target))
    return _reduced("l1_loss", gap * jnp.sign(gap), reduction)  # slope 0 where they are equal


def _checked_classes(labels: Array, classes: int) -> Array:
    """`labels`, of which any outside [0, classes) raises IndexError."""
    labels = ew.cast(labels, dtypes.INT32 if labels.itemsize < 4 else labels.dtype)
    labels = ew.cast(labels, dtypes.INT64 if labels.dtype.kind == "u" else labels.dtype)
    # A negative index would count from the end, so it is moved out of range first.
    never_wraps = ew.select(labels < 0, labels - classes, labels)
    return checked_index_p.bind(never_wraps, size=classes, site=user_source())


@fused("ignore_index", "reduction", "label_smoothing")
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The cross-entropy of logits, (classes,) or (batch, classes, ...), against a target.

    `target` holds class numbers, or probabilities in the shape of `input`. `weight` has one number
    for each class. 16-bit logits are summed in float32.
    """
    op = "cross_entropy"
    logits, target = floating(op, input), operand(target, op)
    axis, soft = int(logits.ndim > 1), target.dtype in dtypes.INEXACT
    shape = logits.shape
    if not shape or target.shape != (shape if soft else shape[:axis] + shape[axis + 1 :]):
        expected = f"a class number for each row of {logits.type}, or probabilities in its shape"
        raise error(ShapeError, op, expected, target.type, logits, target)
    if not 0 <= label_smoothing <= 1:
        raise error(ValueError, op, "label_smoothing from 0 to 1", label_smoothing)
    costs, classes = -nn.log_softmax(widened(logits), axis), shape[axis]
    if weight is not None:
        if jnp.shape(weight) != (classes,):
            raise error(ShapeError, op, f"{classes} class weights", jnp.shape(weight))
        weight = broadcast(ew.cast(operand(weight, op), costs.dtype), shape, (axis,))
        costs = costs * weight
    if soft:
        counted, total_weight = None, None
        losses = jnp.sum(costs * target, axis)
    else:
        counted = ew.cast(target, dtypes.promote_types(target.dtype, dtypes.INT32)) != ignore_index
        labels = _checked_classes(ew.keep(counted, target), classes)
        chosen = unreduce(labels, shape, (axis,)) == iota(shape, axis, labels.dtype)
        losses = jnp.sum(ew.keep(chosen, costs), axis)
        shares = 1 if weight is None else jnp.sum(ew.keep(chosen, weight), axis)
        total_weight = jnp.sum(jnp.where(counted, shares, 0))
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * jnp.mean(costs, axis)
    losses = losses if counted is None else ew.keep(counted, losses)
    return ew.cast(_reduced(op, losses, reduction, total_weight), logits.dtype)
