"""The CPU benchmark. Run `python -m benchmarks.cpu` in the checkout."""

import os

# The default on recent CPUs. Its allocator reuses memory, and is the one that reports a peak.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
