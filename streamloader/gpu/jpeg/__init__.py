"""JPEG bytes to pixels."""
