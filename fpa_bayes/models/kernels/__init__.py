"""Arrays in, arrays out: change points, kernels and message passing."""
