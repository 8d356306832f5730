"""Bytes to device arrays. Private to streamloader; knows nothing of storage or of samples."""
