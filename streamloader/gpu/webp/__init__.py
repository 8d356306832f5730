"""Lossy WebP files to pixels, with the kernels."""
