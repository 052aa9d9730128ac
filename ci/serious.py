"""Writes the opening of docs/bugs.md. Run it with the newest torch, which is all that it needs: PYTHON ci/serious.py

Each model below is run under plain `torch.compile`, again with its bug's cure, and again with the way to avoid it.
"""

import importlib.util
import inspect
import re
import sys
import tomllib
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
import torch._functorch.config
import torch._inductor.config

ROOT = Path(__file__).parents[1]
START, END = "<!-- ci/serious.py begins -->\n", "<!-- ci/serious.py ends -->\n"
PRELUDE = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
AGREES = {torch.float32: 1e-4, torch.bfloat16: 3e-2}


class Example(NamedTuple):
    name: str
    # Who could meet it.
    touches: str
    # Defines `Model`.
    source: str
    shape: tuple[int, ...]
    # A piece of the source, and what to write in its place.
    avoid: tuple[str, str]
    dtype: torch.dtype = torch.float32


EXAMPLES = [
    Example(
        "view-of-function-skips-backward",
        "Gradient reversal, or any Function that passes its input through, at the start of compiled code",
        """
class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad

class Model(nn.Module):
    def forward(self, x):
        return Reverse.apply(x).flatten(1)""",
        (4, 3, 2),
        ("x.view_as(x)", "x.clone()"),
    ),
    Example(
        "recomputed-from-mutated-input",
        "A buffer that the forward reads and then updates in place, such as a running centre or a codebook",
        """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.randn(8))

    def forward(self, x):
        y = (x - self.centre).square()
        self.centre.lerp_(x.detach().mean(0), 0.1)
        return y""",
        (4, 8),
        ("self.centre.lerp_(", "self.centre = self.centre.lerp("),
    ),
    Example(
        "overlapping-output-gradient",
        "Overlapping frames or patches that leave compiled code, at its end or at a graph break",
        """
class Model(nn.Module):
    def forward(self, x):
        return x.tanh().unfold(-1, 4, 2)""",
        (2, 16),
        ("unfold(-1, 4, 2)", "unfold(-1, 4, 2).contiguous()"),
    ),
    Example(
        "low-precision-extremum-nan",
        "`amax` or `amin` of an activation in 16 bits, as in max pooling over tokens",
        """
class Model(nn.Module):
    def forward(self, x):
        return F.gelu(x).amax(1)""",
        (4, 16, 8),
        ("amax(1)", "max(1).values"),
        torch.bfloat16,
    ),
    Example(
        "avg-pool-overhang",
        "Average pooling with `ceil_mode` on a size that the window does not divide",
        """
class Model(nn.Module):
    def forward(self, x):
        return F.avg_pool2d(x, 2, ceil_mode=True)""",
        (1, 2, 7, 7),
        ("ceil_mode=True", "ceil_mode=True, count_include_pad=False"),
    ),
    Example(
        "detached-output-merged",
        "Features that are returned detached, for logging or a queue, beside a view of them",
        """
class Model(nn.Module):
    def forward(self, x):
        hidden = x.tanh()
        return hidden.detach(), hidden[:, 0]""",
        (4, 8),
        ("hidden[:, 0]", "hidden[:, 0].clone()"),
    ),
    Example(
        "interpolation-keeps-length",
        "Multi-scale training, where a scale near 1 leaves a small feature map's size as it is",
        """
class Model(nn.Module):
    def forward(self, x):
        return F.interpolate(x, scale_factor=1.1, mode="bilinear")""",
        (1, 2, 8, 8),
        ("scale_factor=1.1", "scale_factor=1.1, recompute_scale_factor=True"),
    ),
    Example(
        "dirty-input-skips-backward",
        "An in-place Function, such as a straight-through quantizer, at the start of compiled code",
        """
class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        x.add_(x.round() - x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-0.5, 0.5)

class Model(nn.Module):
    def forward(self, x):
        return Round.apply(x) * 2""",
        (4, 8),
        ("Round.apply(x)", "Round.apply(x.clone())"),
    ),
    Example(
        "hook-on-returned-view-ignored",
        "A hook that scales or clips the gradient of a slice that is returned",
        """
class Model(nn.Module):
    def forward(self, x):
        first = x[:, 0]
        first.register_hook(lambda grad: grad * 0.1)
        return first""",
        (4, 8),
        ("x[:, 0]", "x[:, 0].clone()"),
    ),
    Example(
        "unfold-write-zeroes-rest",
        "An in-place write to windows that have gaps between them",
        """
class Model(nn.Module):
    def forward(self, x):
        hidden = x + 1
        hidden.unfold(-1, 2, 4).mul_(2)
        return hidden""",
        (2, 16),
        ("unfold(-1, 2, 4)", "view(2, 4, 4)[..., :2]"),
    ),
]


def module_of(name: str, path: Path) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


cures = module_of("cures", ROOT / "harness/under_test/cures.py")


def results(example: Example, source: str, compiled: bool) -> dict[str, torch.Tensor | None]:
    sys.modules["example"] = module = ModuleType("example")
    exec(PRELUDE + source, vars(module))
    torch.compiler.reset()
    torch.manual_seed(0)
    model, x = module.Model(), torch.randn(example.shape, dtype=example.dtype, requires_grad=True)
    output = (torch.compile(model) if compiled else model)(x.clone())
    output = output[-1] if isinstance(output, tuple) else output
    if output.requires_grad:
        output.backward(torch.randn(output.shape, dtype=output.dtype))
    return {"output": output.detach(), "gradient": x.grad}


def error_of(example: Example, source: str) -> str:
    """Empty if it agrees with eager."""
    eager, compiled = (results(example, source, each) for each in (False, True))
    errors = []
    for name, right in eager.items():
        wrong = compiled[name]
        assert right is not None
        if wrong is None:
            errors.append(f"the {name} is `None`")
        elif wrong.isnan().any():
            errors.append(f"{wrong.isnan().float().mean():.0%} of the {name} is NaN")
        elif (share := (wrong - right).abs().max() / right.abs().max()) > AGREES[example.dtype]:
            errors.append(f"the {name} is off by {share:.0%}")
    return ", and ".join(errors)


def faulty_lines(name: str, cure: str) -> list[str]:
    """Where the cure edits, or the functions that it wraps."""
    changes, places = cures._changes(name, cure), []
    wrapped = [
        owner.get(key) if isinstance(owner, dict) else getattr(owner, key, None)
        for owner, key, _ in changes.replacements
    ]
    for function, old in [*((each, edit[0]) for each, edit in changes.edits), *((each, "") for each in wrapped)]:
        if inspect.isfunction(function := inspect.unwrap(getattr(function, "__func__", function))):
            lines, first = inspect.getsourcelines(function)
            number = first + "".join(lines).partition(old)[0].count("\n") if old else first
            path = Path(inspect.getfile(function)).relative_to(Path(torch.__file__).parents[1])
            places.append(f"`{path}:{number}`, in `{function.__name__}`")
    return list(dict.fromkeys(places))[:3]


def section(number: int, example: Example) -> str:
    name = example.name
    (entry,) = tomllib.loads((ROOT / f"harness/store/known/{name}.toml").read_text(encoding="utf-8"))["known"]
    error, avoided = error_of(example, example.source), example.source.replace(*example.avoid)
    with cures.applying({name: entry["cure"]}):
        cured = error_of(example, example.source)
    if not error or cured or (left := error_of(example, avoided)):
        raise SystemExit(f"{name}: alone {error!r}, cured {cured!r}, avoided {not error or cured or left!r}")
    reports = [*re.findall(r"\d+$", entry.get("upstream", "")), *entry.get("related", ())]
    links = ", ".join(f"[{each}](https://github.com/pytorch/pytorch/issues/{each})" for each in reports)
    reason = " ".join(line.strip("# ") for line in entry["cure"].splitlines() if line.startswith("#"))
    dtype = str(example.dtype).removeprefix("torch.")
    places = "; ".join(faulty_lines(name, entry["cure"]))
    facts = [
        f"**Error:** on `randn{example.shape}` in {dtype}, {error}.",
        f"**Cause:** {reason} The [cure](../harness/store/known/{name}.toml) changes {places}.",
        f"**Could touch:** {example.touches}.",
        f"**Avoid it:** write `{example.avoid[1]}` for `{example.avoid[0]}`.",
        f"**Upstream, or related:** {links or 'no report found'}.",
    ]
    listed = "".join(f"- {fact}\n" for fact in facts)
    return f"### {number}. {entry['title']}\n\n```python{example.source}\n```\n\n{listed}\n"


def main() -> None:
    torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
    version = torch.__version__.partition("+")[0]
    head = (
        f"## The most serious\n\nEach is silent under plain `torch.compile` on a CPU with torch {version}, whose lines "
        "these are. An error is a share of the tensor's largest\nelement. Each model was also seen to agree with eager "
        "with the cure on, and with the change that avoids it. The choice is model-labelled.\n\n"
    )
    text = head + "".join(section(number, example) for number, example in enumerate(EXAMPLES, 1))
    page = ROOT / "docs/bugs.md"
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    page.write_text(before + START + text + END + rest.partition(END)[2], encoding="utf-8")


if __name__ == "__main__":
    main()
