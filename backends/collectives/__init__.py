"""Collectives between processes: the ranks, and the compiler's pass over their exchanges."""
