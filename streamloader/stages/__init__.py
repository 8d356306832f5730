"""The user's own steps, between a sample's bytes and the trainer."""
