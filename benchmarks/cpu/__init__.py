"""The CPU benchmark. Run `python -m benchmarks.cpu` in the checkout."""
