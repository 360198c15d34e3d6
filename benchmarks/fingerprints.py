"""Small samples of a step's results, by which libraries are checked against one another."""

import base64

import numpy as np

from .libraries import ordered_leaves

MOST_FOR_A_LEAF, MOST_IN_ALL = 2048, 40_000


def checked_part(state):
    # Adam's first moment is the gradient; its first update is only the gradient's sign.
    return ordered_leaves(getattr(state, "m", state))


def fingerprint(L, before, after, out):
    """The norm and a sample of every output, and of every state leaf's change, as text."""
    outputs = ordered_leaves(out)
    pairs = [*zip(before, checked_part(after), strict=True), *((None, y) for y in outputs)]
    count = min(MOST_FOR_A_LEAF, MOST_IN_ALL // max(len(pairs), 1))
    picks = np.random.default_rng(0).integers(0, 2**40, count)

    def summary(old, new):
        new = L.to_numpy(new).astype(np.float32, copy=False)
        flat = np.ravel(new if old is None else new - old)
        sample = flat if flat.size <= count else flat[picks % flat.size]
        norm = np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))
        return base64.b64encode(np.array([norm, *sample], "<f4").tobytes()).decode()

    return [summary(*pair) for pair in pairs]


def difference(ours, theirs):
    """The worst leaf's relative error: infinite for a NaN or for another structure."""
    if list(map(len, ours)) != list(map(len, theirs)):
        return np.inf
    errors = [0.0]
    for texts in zip(ours, theirs):
        a, b = (np.frombuffer(base64.b64decode(text), "<f4").astype(float) for text in texts)
        for part in slice(1), slice(1, None):
            errors.append(np.linalg.norm((a - b)[part]) / max(np.linalg.norm(b[part]), 1e-12))
    return float(np.max(errors)) if np.isfinite(errors).all() else np.inf
