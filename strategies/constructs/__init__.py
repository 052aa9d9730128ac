"""The constructs: what one declares, the declarations, and the registry that is derived from them."""
