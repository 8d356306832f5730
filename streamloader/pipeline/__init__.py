"""What runs for one loader, from its open sources to the trainer's loop."""
