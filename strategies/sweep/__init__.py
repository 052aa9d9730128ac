"""Enumerates every valid program up to a size."""
