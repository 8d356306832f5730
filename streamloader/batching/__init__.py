"""Which samples make each batch of an epoch."""
