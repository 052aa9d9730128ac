"""Checks a user's own model in their own process."""
