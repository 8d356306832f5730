"""Encoded groups to finished batches, on the decode threads."""
