"""Plain ops."""
