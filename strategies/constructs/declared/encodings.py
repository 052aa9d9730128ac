"""Arguments and results of other dtypes. Each tensor crosses the call in that form, and is turned back."""

from ..construct import Action
from .extremes import EXTREMES
from .repeated_calls import NEED_OWN_TENSORS, WRAPPERS

_COMPLEX = """\
def to_complex(t):
    return torch.complex(t / 2, t / 2)


def to_conjugate(t):
    return (t * (0.5 - 0.5j)).conj()


def from_complex(z):
    return (z * (1 - 1j)).real.clone()"""

_PARTS = """\
def to_parts(t):
    negative = t < 0
    size = torch.where(negative, -t, t)
    whole = size.detach().clamp(max=100).to(torch.int32)
    return negative, size - whole, whole


def from_parts(parts):
    negative, fraction, whole = parts
    return (fraction + whole) * (1 - 2 * negative.to(torch.int8))"""

_CONFLICTS = {
    **NEED_OWN_TENSORS,
    "an infinity or a NaN has no such form": [each.name for each in EXTREMES if each.spreads],
}
_NO_COMPLEX = {"it has no complex form": ["bfloat16", "float16", "autocast"]}

CONSTRUCTS = [
    Action(
        name,
        doc,
        phrase=phrase,
        rate=rate,
        group=WRAPPERS,
        conflicts={**_CONFLICTS, **(_NO_COMPLEX if prelude is _COMPLEX else {})},
        not_on_pipelines=["torchscript"],
        prelude=prelude,
        encoding=encoding,
    )
    for name, doc, phrase, rate, prelude, encoding in [
        ("complex_arguments", "Complex tensors", "complex arguments", 1, _COMPLEX, ("to_complex", "from_complex")),
        (
            "conjugate_arguments",
            "Complex tensors with their conjugate bit set",
            "conjugate arguments",
            1,
            _COMPLEX,
            ("to_conjugate", "from_complex"),
        ),
        (
            "integer_arguments",
            "Tuples of a boolean sign, a floating-point fraction and an integer",
            "integer and boolean arguments",
            2,
            _PARTS,
            ("to_parts", "from_parts"),
        ),
    ]
]
