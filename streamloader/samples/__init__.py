"""Encoded samples as a table, and access to their bytes by address."""
