"""Runs the CUDA kernels on the CPU, so that they are tested where there is no card."""
