"""Calls taken from PyTorch's own tables of ops and modules, OpInfo and ModuleInfo."""
