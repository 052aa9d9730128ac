"""The `gradsift_check` fixture and its options. A pytest run that does not use them imports nothing more."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..campaign.flags import FLAGS
from ..errors import CannotRun, failed_import
from .whole_run import EXERCISED, FINDING, TALLIES, WholeRun

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from ...strategies import Program
    from ..campaign.options import Options
    from .session import LiveSession

_WHOLE_RUN = "gradsift-whole-run"
_HEADER = pytest.StashKey[list[str]]()
_SESSION: pytest.StashKey[LiveSession] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gradsift", "differential tests of torch.compile; see `gradsift fuzz --help`").addoption
    for name, flag in FLAGS.items():
        action = "append" if flag.repeats else "store"
        add(f"--gradsift-{name}", action=action, metavar=flag.metavar, help=flag.help, choices=flag.choices)
    add("--gradsift-max-time", type=float, metavar="SECONDS", help="for each property")
    add("--gradsift-seed", type=int, default=0, metavar="N")
    add("--gradsift-max-examples", type=int, metavar="N", help="programs for each property")
    add("--gradsift-out", default="gradsift-out", metavar="DIR")
    parser.addini("gradsift_header", "name the torch under test even when no option is given", "bool", default=False)


def _given(config: pytest.Config) -> dict[str, Any]:
    return {flag.keyword: value for name, flag in FLAGS.items() if (value := config.getoption(f"gradsift_{name}"))}


def _options(config: pytest.Config) -> Options:
    from ..campaign.options import make_options

    return make_options(**_given(config))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "live: a property of the PyTorch under test, not of gradsift")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(WholeRun(), _WHOLE_RUN)
    option = config.option
    try:
        if option.gradsift_max_examples is not None and option.gradsift_max_examples < 1:
            raise CannotRun("--gradsift-max-examples must be at least 1")
        if option.gradsift_max_time is not None and not option.gradsift_max_time > 0:
            raise CannotRun("--gradsift-max-time must be more than 0")
        for name in option.gradsift_pipeline or ():
            from ..run.pipelines import PIPELINES

            if name not in PIPELINES:
                raise CannotRun(f"--gradsift-pipeline takes one of {', '.join(PIPELINES)}, not {name!r}")
        if option.gradsift_ops:
            # Before collection, so that a test module can name them.
            _options(config)
    except CannotRun as error:
        raise pytest.UsageError(f"gradsift: {error}") from error
    except ImportError as error:
        pytest.exit(f"gradsift: {failed_import(error)}", returncode=2)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Bad options stop the run once, before any xdist worker starts."""
    config = session.config
    wanted = _given(config) or config.getini("gradsift_header")
    if hasattr(config, "workerinput") or config.getoption("collectonly") or not wanted:
        return
    try:
        from ..aim.watch import names_to_count
        from ..campaign.options import Launchers
        from ..run.emulation import by_pipeline

        options = _options(config)
        with closing(Launchers(options)) as launchers:
            build = launchers.ready()
            header = [f"gradsift: testing {build.describe()}, from {options.target.python}"]
            header += [f"gradsift: {name} runs on {on}" for name, on in by_pipeline(build, options.pipelines).items()]
            if launchers.baseline:
                header.append(f"gradsift: baseline {launchers.baseline.build.describe()}")
            names = names_to_count(options.selection.focus, options.request, options.target.backend, build)
            whole_run: Any = config.pluginmanager.get_plugin(_WHOLE_RUN)
            whole_run.expect(names, launchers.locate().covered)
    except CannotRun as error:
        pytest.exit(f"gradsift: {error}", returncode=2)
    except ImportError as error:
        pytest.exit(f"gradsift: {failed_import(error)}", returncode=2)
    config.stash[_HEADER] = header


def pytest_report_header(config: pytest.Config) -> list[str]:
    return config.stash.get(_HEADER, [])


@pytest.fixture(scope="session")
def _gradsift_session(pytestconfig: pytest.Config) -> Iterator[LiveSession]:
    from ..store.summary import Budget
    from .session import LiveSession

    option = pytestconfig.option
    out = pytestconfig.invocation_params.dir / Path(option.gradsift_out)
    budget = Budget(option.gradsift_max_time, option.gradsift_max_examples)
    try:
        session = LiveSession(_options(pytestconfig), out, option.gradsift_seed, budget)
    except CannotRun as error:
        raise pytest.fail.Exception(f"gradsift: {error}", pytrace=False) from None
    with closing(session):
        pytestconfig.stash[_SESSION] = session
        yield session


@pytest.fixture(scope="session")
def gradsift_check(_gradsift_session: LiveSession) -> Callable[[Program | SearchStrategy[Program]], None]:
    """Call it with a program, or with a strategy to generate them. It fails the test if one hits a new bug."""
    return _gradsift_session.check


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> None:
    """A report's properties are what xdist carries back to the terminal."""
    if session := item.config.stash.get(_SESSION, None):
        item.user_properties += [(FINDING, block) for block in session.findings]
        item.user_properties += [(TALLIES, json.dumps(session.tallies))] if session.tallies else []
        item.user_properties += [(EXERCISED, json.dumps(each)) for each in session.exercised]
        session.findings, session.tallies, session.exercised = [], {}, []
