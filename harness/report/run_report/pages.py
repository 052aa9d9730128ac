"""`report.html` and `summary.md`, from the templates beside this file."""

import re
from itertools import zip_longest
from pathlib import Path

import jinja2
from markupsafe import Markup

from ...store.finding import Finding
from ...store.summary import PAIRED
from ..issue import PARTIES
from .digest import Digest
from .graph import draw

_NUMBER = re.compile(r"(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))")


def _marked_values(finding: Finding) -> dict[str, list[tuple[str, bool]]]:
    """Each party's value in pieces. The wrong party's are marked where a number is not the right party's."""
    pieces = {who: _NUMBER.split(finding.values[who]) for who in PARTIES if who in finding.values}
    wrong, judges = (
        ("compiled", ("float64", "eager")) if finding.wrong_party == "compiled" else ("eager", ("jax", "plain"))
    )
    right = next((pieces[who] for who in judges if who in pieces), None)

    def differs(who: str, position: int, piece: str, other: str | None) -> bool:
        is_wrong = who == wrong or (who == "compiled" and finding.wrong_party == "both")
        if right is None or len(right) != len(pieces[who]) or len(right) == 1:
            return is_wrong
        return is_wrong and position % 2 == 1 and float(piece) != float(other or 0)

    return {
        PARTIES[who]: [
            (piece, differs(who, position, piece, other))
            for position, (piece, other) in enumerate(zip_longest(own, (right or [])[: len(own)]))
        ]
        for who, own in pieces.items()
    }


def _as_markdown_text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", " ".join(str(value).split()))


def _render(template: str, digest: Digest) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = lambda value: Markup(_as_markdown_text(value))
    helpers = {"draw": draw, "marked": _marked_values, "paired": PAIRED}
    return environment.get_template(template).render(**vars(digest), headline=digest.headline, **helpers)


def html(digest: Digest) -> str:
    return _render("report.html", digest)


def markdown(digest: Digest) -> str:
    return _render("summary.md", digest)
