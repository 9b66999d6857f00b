"""The steps of `pack`: examples from memory or a stream, their checks, and their batches."""
