"""Compiling the op library, and finding the one that fits."""
