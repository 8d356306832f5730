"""Device memory that is lent to the trainer, and the frameworks' views of it."""
