"""Checks many programs on many workers, and stores what they find."""
