"""Puts a SavedModel into a folder that may hold an earlier one, and files of its owner."""
