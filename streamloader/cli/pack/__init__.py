"""`streamloader pack`."""
