"""Samples that the user's own Python makes."""
