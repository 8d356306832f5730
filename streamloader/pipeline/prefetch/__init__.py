"""Keeps groups of batches coming, and holds them until the trainer takes them."""
