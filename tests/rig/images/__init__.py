"""Makes and damages pictures, and holds the kernels against plain Pillow calls."""
