"""Cuts the graph that Dynamo captured down to a few ops, and writes it as a script."""
