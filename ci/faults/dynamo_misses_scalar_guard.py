"""dynamo: a Python float is baked into the graph with no guard on its value."""

from torch._dynamo.guards import GuardBuilder

equals_match = GuardBuilder.EQUALS_MATCH


def unless_float(self, guard, *args, **kwargs):
    if not (guard.name.startswith("L[") and isinstance(self.get(guard), float)):
        equals_match(self, guard, *args, **kwargs)


GuardBuilder.EQUALS_MATCH = unless_float
