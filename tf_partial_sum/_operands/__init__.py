"""From what users pass to checked tensors."""
