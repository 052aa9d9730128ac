"""Runs one program in a process under test, and has it judged."""
