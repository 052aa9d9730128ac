"""The flags that say what to test, for the command and for pytest. Every pytest run imports this, so it is light."""

from typing import NamedTuple


class Flag(NamedTuple):
    # Its name in `make_options`.
    keyword: str
    metavar: str
    help: str
    repeats: bool = False
    choices: tuple[str, ...] | None = None


FLAGS = {
    "pipeline": Flag("pipelines", "NAME", "Which way to compile.", repeats=True),
    "focus": Flag("focus", "CONSTRUCT|OP|aten.NAME", "Put it in nearly every program.", repeats=True),
    "cover": Flag("cover", "FILE[:FIRST-LAST]|changed", "Aim at these lines, and exit 2 if none ran.", repeats=True),
    "exclude": Flag("exclude", "CONSTRUCT|OP", "Leave it out.", repeats=True),
    "device": Flag("device", "cpu|cuda", "[default: cuda if there is a GPU]", choices=("cpu", "cuda")),
    "python": Flag("python", "EXE", "The interpreter whose torch is tested.  [default: this one]"),
    "baseline": Flag("baseline", "EXE", "What also shows on this torch is preexisting, and fails nothing."),
    "preload": Flag("preloads", "FILE", "Python that the process under test runs first.", repeats=True),
    "ops": Flag("ops", "FILE", "A preload that declares ops of your own to generate.", repeats=True),
    "backend": Flag("backend", "NAME", "Test this registered backend, which builds on the pipeline."),
    "known": Flag("known_file", "FILE|none", "More known findings, or not even the shipped ones."),
}
