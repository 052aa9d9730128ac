"""dynamo: an integer from outside the function is baked into the graph with no guard on its value."""

from torch._dynamo.guards import GuardBuilder

equals_match = GuardBuilder.EQUALS_MATCH


def unless_global(self, guard, *args, **kwargs):
    if not (guard.name.startswith("G[") and type(self.get(guard)) is int):
        equals_match(self, guard, *args, **kwargs)


GuardBuilder.EQUALS_MATCH = unless_global
