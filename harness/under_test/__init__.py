"""The process that runs programs on the PyTorch under test.

It needs only torch and numpy, on Python 3.10 or later, and imports nothing else of gradsift. Messages are built-in
types, because the two sides may have different releases of everything.
"""
