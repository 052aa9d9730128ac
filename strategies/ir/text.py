"""Small pieces of Python source."""

from collections.abc import Iterable, Sequence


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
