"""Runs the programs in examples/."""
