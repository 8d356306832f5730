"""`streamloader inspect`."""
