"""The names that tests/stored/write.py imports. Nothing in that folder is ever rewritten."""

from tf_partial_sum._operands.reductions import BOOL, FLOAT, REDUCTIONS

__all__ = ["BOOL", "FLOAT", "REDUCTIONS"]
