"""The `--gradsift-*` options of the live properties. A pytest run that does not use them imports nothing more."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from .errors import CannotRun

if TYPE_CHECKING:
    from .live import LiveSession
    from .options import Options

_FLAGS = {
    "python": "python",
    "device": "device",
    "preload": "preloads",
    "pipeline": "pipelines",
    "baseline": "baseline",
    "known": "known_file",
    "focus": "focus",
    "exclude": "exclude",
}
_HEADER = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gradsift", "gradsift's live properties; see `gradsift fuzz --help`").addoption
    add("--gradsift-python", metavar="EXE", help="the interpreter whose torch is tested")
    add("--gradsift-baseline", metavar="EXE", help="what also shows on this torch fails nothing")
    add("--gradsift-device", choices=["cpu", "cuda"])
    add("--gradsift-pipeline", action="append", choices=["triton", "cpp", "aot", "cudagraphs", "torchscript"])
    add("--gradsift-preload", action="append", metavar="FILE", help="Python that the subject runs first")
    add("--gradsift-known", metavar="FILE|none", help="more known findings, or not even the shipped ones")
    add("--gradsift-focus", action="append", metavar="CONSTRUCT|OP", help="put it in nearly every program")
    add("--gradsift-exclude", action="append", metavar="CONSTRUCT|OP", help="leave it out")
    add("--gradsift-seed", type=int, default=0, metavar="N")
    add("--gradsift-max-examples", type=int, default=24, metavar="N", help="programs over all shards")
    add("--gradsift-out", default="gradsift-out", metavar="DIR")
    parser.addini("gradsift_header", "name the torch under test even when no option is given", "bool", default=False)


def _given(config: pytest.Config) -> dict[str, object]:
    return {name: value for flag, name in _FLAGS.items() if (value := config.getoption(f"gradsift_{flag}"))}


def _options(config: pytest.Config) -> Options:
    from .options import make_options

    return make_options(**_given(config))  # pyright: ignore[reportArgumentType]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "live: a property of the PyTorch under test, not of gradsift")
    if config.option.gradsift_max_examples < 1:
        raise pytest.UsageError("gradsift: --gradsift-max-examples must be at least 1")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Bad options stop the run once, before any xdist worker starts."""
    config = session.config
    wanted = _given(config) or config.getini("gradsift_header")
    if hasattr(config, "workerinput") or config.getoption("collectonly") or not wanted:
        return
    from .options import Launchers

    try:
        options = _options(config)
        with closing(Launchers(options)) as launchers:
            header = [f"gradsift: testing {launchers.ready().describe()}, from {options.target.python}"]
            if launchers.baseline:
                header.append(f"gradsift: baseline {launchers.baseline.build.describe()}")
    except CannotRun as error:
        pytest.exit(f"gradsift: {error}", returncode=2)
    config.stash[_HEADER] = header


def pytest_report_header(config: pytest.Config) -> list[str]:
    return config.stash.get(_HEADER, [])


@pytest.fixture(scope="session")
def _gradsift_session(pytestconfig: pytest.Config) -> Iterator[LiveSession]:
    from .live import LiveSession

    out = pytestconfig.invocation_params.dir / Path(pytestconfig.getoption("gradsift_out") or "")
    with closing(LiveSession(_options(pytestconfig), out)) as session:
        yield session
