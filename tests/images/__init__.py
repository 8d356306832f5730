"""`sl.Image` and `sl.Mask`, against plain Pillow calls."""
