"""Runs a program eagerly on small tensors, which says whether it is valid."""
