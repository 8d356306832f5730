"""Threads, the event loop, worker processes, and what is known of the machine and the ranks."""
