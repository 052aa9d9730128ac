"""Generates valid programs."""
