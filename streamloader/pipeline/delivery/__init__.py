"""The trainer's side: which epoch comes next, and what it has been given so far."""
