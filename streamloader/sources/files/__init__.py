"""Loose files with labels."""
