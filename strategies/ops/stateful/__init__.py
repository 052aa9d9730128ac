"""Ops that do more than compute a value: they alias, write, log, hook or branch."""
