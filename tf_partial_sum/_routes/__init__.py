"""What computes a call: our own ops, or stock ones."""
