import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from gradsift.harness.campaign.options import Launchers, make_options
from gradsift.harness.campaign.worker import Worker
from gradsift.harness.cli import main
from gradsift.harness.run.checker import Checker
from gradsift.harness.run.processes import Launcher
from gradsift.harness.run.target import Target


def pytest_collection_modifyitems(items):
    for item in items:
        # It starts a PyTorch of its own.
        if "planted" in item.fixturenames:
            item.add_marker("slow")
    # xdist deals out runs of neighbouring tests, so spread the live shards through the list.
    live = [item for item in items if item.get_closest_marker("live")]
    items[:] = [item for item in items if item not in live]
    stride = len(items) / max(len(live), 1) + 1
    for position, item in enumerate(live):
        items.insert(int(position * stride), item)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADSIFT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def launcher():
    with closing(Launcher(Target(device="cpu"))) as started:
        yield started


@pytest.fixture(scope="session")
def checker(launcher):
    """On unmodified torch."""
    return Checker(launcher)


@pytest.fixture
def planted(tmp_path):
    """Makes a worker on a torch with faults, each a file or source text."""

    def make(*faults, pipeline="aot", known_file="none", device="cpu", **options):
        paths = [fault if isinstance(fault, Path) else tmp_path / f"fault{i}.py" for i, fault in enumerate(faults)]
        for path, fault in zip(paths, faults, strict=True):
            if path is not fault:
                path.write_text(fault)
        chosen = make_options(preloads=paths, pipelines=[pipeline], known_file=known_file, device=device, **options)
        return Worker(chosen, stack.enter_context(closing(Launchers(chosen))))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def gradsift(tmp_path):
    """Runs the command in an empty folder."""

    def run(*args, **popen):
        command = [Path(sys.executable).with_name("gradsift"), *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **popen)

    return run


@pytest.fixture
def gradsift_here(tmp_path, monkeypatch, capsys):
    """The same in this process, for a command that starts no worker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["gradsift", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(args, stopped.value.code or 0, *capsys.readouterr())

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
