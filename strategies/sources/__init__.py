"""Mixes the sources of programs: short ones, long ones, samples of the sweep, and variations of reproducers."""
