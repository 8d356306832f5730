"""npy files and raw tokens."""
