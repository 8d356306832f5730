"""Datasets, and what turns each kind into a stream of encoded samples."""
