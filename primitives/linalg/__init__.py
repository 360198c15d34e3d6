"""Matrix factorisations: LAPACK on the CPU, and algorithms in other primitives for a GPU."""
