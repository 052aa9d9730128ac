"""One declaration for each construct. Every module here has a list CONSTRUCTS, and is found by being here."""
