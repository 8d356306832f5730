"""Pixels to columns: framing, resizing and normalising."""
