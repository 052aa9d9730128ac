"""From a mismatch to a bug: whether it was seen before, its stage, its minimal program and its culprit."""
