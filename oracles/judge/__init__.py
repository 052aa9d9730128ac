"""Decides whether the results of eager, compiled and JAX agree."""
