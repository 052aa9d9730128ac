"""Writes a program as PyTorch and as JAX source."""
