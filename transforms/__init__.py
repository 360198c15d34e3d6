"""Functions from functions to functions: differentiation, batching, compilation, control flow."""
