"""TFRecord files: their framing, their compression and the Examples in them."""
