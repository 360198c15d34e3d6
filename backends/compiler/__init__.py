"""Program -> simplify -> schedule into kernels -> plan memory. Nothing here is tied to a device."""
