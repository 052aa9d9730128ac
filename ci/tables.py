"""Writes docs/ops.md from the op table and the constructs' rates and conflicts."""

from pathlib import Path

from gradsift.harness.run.compiler_settings import beyond
from gradsift.strategies.constructs.features import CONFLICTS, NAMES
from gradsift.strategies.generate.swarm import KERNEL_SETTINGS, THEMES, with_needs
from gradsift.strategies.ops import FAMILIES, OPS, Op

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"

_INTRODUCTION = """\
# Ops and constructs

`python ci/tables.py` writes this page from the code. [What is drawn](constructs.md) says what the names mean.

## Ops

Of these {total} ops, {differentiable} pass a gradient on; the rest are hooks, effects, marks and `detach`. In brackets
are the options that an op may be drawn with or without. JAX has no meaning for an op marked \\*.
"""


def is_differentiable(op: Op) -> bool:
    return not op.only_watches and not op.name.startswith("detach") and op.name != "library_op_"


def _described(op: Op) -> str:
    options = f" ({', '.join(op.optional)})" if op.optional else ""
    return f"`{op.name}`" + "\\*" * (op.jax is None) + options


def _table(*rows: list[str]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _construct(name: str) -> list[str]:
    return [
        f"`{name}`",
        f"{percent}%" if (percent := (THEMES | KERNEL_SETTINGS).get(name)) else "",
        ", ".join(with_needs(name)[1:]),
        ", ".join(other for other in NAMES if other in CONFLICTS[name] and not other.startswith("op:")),
        ", ".join(each for each in ("torchscript", "cudagraphs") if set(with_needs(name)) & set(beyond(each))),
    ]


def page() -> str:
    introduction = _INTRODUCTION.format(total=len(OPS), differentiable=sum(map(is_differentiable, OPS.values())))
    families = ([f"`{name}`", ", ".join(map(_described, ops))] for name, ops in FAMILIES.items() if ops)
    constructs = (_construct(name) for name in NAMES if not name.startswith("op:"))
    heading = ["Construct", "Programs built around it", "Drawn with", "Cannot meet", "Not in pipeline"]
    return "\n".join(
        [introduction, _table(["Family", "Ops"], *families), "## Constructs\n", _table(heading, *constructs)]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
