"""The clients that move the bytes of ranges."""
