"""Small pieces of Python source."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence


def used_imports(declared: Iterable[str], source: str) -> list[str]:
    """The declared import statements, less any that binds no name that the source mentions."""
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}

    def bound(statement: str) -> set[str]:
        aliases = (node for node in ast.walk(ast.parse(statement)) if isinstance(node, ast.alias))
        return {alias.asname or alias.name.partition(".")[0] for alias in aliases}

    return [statement for statement in dict.fromkeys(declared) if bound(statement) & used]


def numbering() -> Callable[[str], str]:
    """A function that makes new names: given `t` it returns t1, and the next time t2."""
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    return lambda stem: f"{stem}{next(counters[stem])}"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def function(name: str, parameters: Iterable[str], body: Iterable[str]) -> list[str]:
    return [f"def {name}({', '.join(parameters)}):", *indented(body)]


def tupled(items: Sequence[str]) -> str:
    """A tuple even of one item, to return or to unpack into."""
    return f"({items[0]},)" if len(items) == 1 else ", ".join(items)


def blocks(*parts: str | Sequence[str]) -> str:
    """Top-level definitions, each given as text or as lines."""
    texts = [part if isinstance(part, str) else "\n".join(part) for part in parts]
    return "\n\n\n".join(text.strip("\n") for text in texts if text) + "\n"
