"""The stores that are not on this machine."""
