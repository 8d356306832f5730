"""Where batches are made, on the CPU or a GPU, and the array types that they come in."""
