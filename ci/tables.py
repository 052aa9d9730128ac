"""Writes the tables of docs/ops.md and docs/constructs.md from the declarations."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gradsift.strategies.constructs.construct import Construct
from gradsift.strategies.constructs.registry import MODULES
from gradsift.strategies.ops import FAMILIES, OPS, Op

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- python ci/tables.py writes the rest of this page. -->\n"


def is_differentiable(op: Op) -> bool:
    return not op.only_watches and not op.name.startswith("detach") and op.name != "library_op_"


def _table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, ["---"] * len(heading), *rows))


def _op(op: Op) -> str:
    return (
        f"`{op.name}`" + ("" if op.jax is not None else "\\*") + (f" ({', '.join(op.optional)})" if op.optional else "")
    )


def _ops() -> list[str]:
    families = ([f"`{name}`", ", ".join(map(_op, ops))] for name, ops in FAMILIES.items() if ops)
    count = f"Of these {len(OPS)} ops, {sum(map(is_differentiable, OPS.values()))} pass a gradient on.\n"
    return [count, _table(["Family", "Ops"], families)]


def _sentences(parts: dict[str, Sequence[str] | None]) -> str:
    return " ".join(form.format(", ".join(names)) for form, names in parts.items() if names)


def _construct(each: Construct) -> list[str]:
    rates = {"Focus: {}%.": each.rate, "Chance: {}%.": each.percent, "Weight: {}.": each.weight}
    generated = {form: [str(rate)] for form, rate in rates.items() if rate}
    generated |= {"With {}.": each.needs, "Often with {}.": each.companions}
    limits = {f"Not with {{}}: {reason}.": names for reason, names in each.conflicts.items()}
    limits |= {"One of the {}.": [each.group] if each.group else [], "Only with {}.": each.only_families}
    limits |= {"Not on {}.": each.not_on_pipelines}
    since = " Since torch {}.{}.".format(*each.since_torch) if each.since_torch != Construct.since_torch else ""
    return [f"`{each.name}`", each.doc, _sentences(generated), (_sentences(limits) + since).strip()]


def _constructs() -> list[str]:
    parts = []
    for module in MODULES:
        heading, *sentences = module.__doc__.removesuffix(".").split(". ")
        rows = map(_construct, module.CONSTRUCTS)
        parts += [f"## {heading}\n", *(f"{each}.\n" for each in sentences)]
        parts.append(_table(["Name", "Is", "Generated", "Limits"], rows))
    return parts


def pages() -> dict[Path, str]:
    tables = {DOCS / "ops.md": _ops(), DOCS / "constructs.md": _constructs()}
    return {
        page: "\n".join([page.read_text(encoding="utf-8").partition(MARK)[0] + MARK, *parts])
        for page, parts in tables.items()
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
