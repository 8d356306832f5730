"""Runs a user's function on threads, tasks or processes."""
