"""One declaration for each construct."""
