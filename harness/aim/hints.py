"""Guesses which constructs lead to some lines of the compiler, from the words that the two have in common."""

import functools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ...strategies.constructs.registry import CONSTRUCTS
from ...strategies.generate.schedule import scheduled_constructs
from ..under_test.messages import Function

_MOST = 8
# So that `mutated` meets `mutation`.
_STEM = 5
_EVERYWHERE = {"grad", "gradi", "autog", "torch", "tenso", "graph", "modul", "compi", "confi", "runti"}
_EVERYWHERE |= {"self", "and", "not", "for", "with", "the", "new", "none", "retur"}
# What an op's own code most often branches on.
OF_OPERANDS = ("float32", "bfloat16", "transposed", "dynamic", "channels_last", "float16", "large", "empty")
# PyTorch's words for what the constructs' names and descriptions say in others.
_MEANS = {
    "mutation": "write input_write",
    "inplace": "write",
    "dirty": "custom_op",
    "token": "effect",
    "alias": "view aliased",
    "base": "view aliased",
    "synthetic": "aliased input_write",
    "dupe": "aliased",
    "dedupe": "aliased",
    "duplicate": "aliased",
    "subclass": "two_tensor dtensor",
    "sym": "dynamic",
    "symint": "dynamic",
    "symbolic": "dynamic",
    "rng": "random checkpoint",
    "recompute": "checkpoint",
    "knapsack": "memory_budget_half",
    "tangent": "cotangent",
    "double": "create_graph",
    "enabled": "no_grad",
    "half": "float16",
    "numel": "empty",
}


def _stems(text: str) -> set[str]:
    return {word.lower()[:_STEM] for word in re.findall(r"no_grad|[A-Z]?[a-z]{3,}|[A-Z]{3,}", text)} - _EVERYWHERE


def _meant(text: str) -> set[str]:
    stems = _stems(text)
    return stems.union(*(_stems(ours) for theirs, ours in _MEANS.items() if theirs[:_STEM] in stems))


@functools.cache
def _vocabulary() -> dict[str, dict[str, float]]:
    """For each construct, what each of its words is worth: more if it is rare, and more in its name or settings."""
    constructs = [CONSTRUCTS[name] for name in dict.fromkeys([*scheduled_constructs(()), "bfloat16", "float16"])]
    own = {
        each.name: _stems(" ".join([each.name, *(path.rpartition(".")[2] for path in each.config)]))
        for each in constructs
    }
    words = {each.name: own[each.name] | _stems(each.doc) for each in constructs}
    uses = Counter(word for each in words.values() for word in each)
    return {
        name: {word: math.log(len(words) / uses[word]) * (3 if word in own[name] else 1) for word in its}
        for name, its in words.items()
    }


def _with_conditions(source: Sequence[str], first: int, number: int) -> Iterator[str]:
    """A line, those that open the blocks around it, and the tests before it that may leave early.

    `first` is where the function's body starts. Its signature names much that has no bearing on the line.
    """
    depth, inside, below = math.inf, False, ""
    for line in (line for line in reversed(source[first - 1 : number]) if line.strip()):
        indent = len(line) - len(line.lstrip())
        is_guard = indent == depth and below.lstrip().startswith(("return", "continue"))
        if indent < depth or inside or is_guard:
            yield line
            # A header of several lines ends with a bracket at its own depth.
            inside = line.lstrip().startswith(")") or (inside and indent > depth)
            depth = min(depth, indent)
        below = line


def constructs_near(file: str, function: Function, source: Sequence[str], lines: Collection[int]) -> list[str]:
    """The likeliest first."""
    conditions = (text for line in lines for text in _with_conditions(source, function["lines"][0], line))
    words = _meant(" ".join([file.rpartition("/")[2], function["name"], *conditions]))
    scores = {name: sum(worth[word] for word in sorted(words & worth.keys())) for name, worth in _vocabulary().items()}
    return sorted(filter(scores.__getitem__, scores), key=scores.__getitem__, reverse=True)[:_MOST]
