"""Encoded samples to the columns of a batch, on the CPU or the GPU."""
