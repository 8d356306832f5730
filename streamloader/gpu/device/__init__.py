"""The driver, memory, streams and uploads."""
