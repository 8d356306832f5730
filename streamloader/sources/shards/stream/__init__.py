"""Shards that are read from front to back, with no index."""
