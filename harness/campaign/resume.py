"""What `--resume` takes from the run that it carries on with."""

from typing import Any

from ..errors import CannotRun
from ..store.folder import Folder
from ..store.summary import Summary
from .options import Options, make_options


def run_to_resume(folder: Folder) -> Summary | None:
    """None if no run has begun there, so that a job that is restarted can always pass --resume."""
    if folder.latest and (folder.latest.merged or not folder.latest.started):
        raise CannotRun(f"{folder.path} does not say where one run stopped, so there is nothing to resume")
    return folder.latest


def resumed_options(run: Summary, seed: int | None, given: dict[str, Any]) -> Options:
    """Data is taken from the run. What would be executed must be named again."""
    stored = {"pipelines": run.pipelines, "focus": run.focus, "exclude": run.exclude}
    stored |= {"known_file": run.known, "backend": run.backend, "device": run.device}
    options = make_options(**{**given, **{name: value for name, value in stored.items() if not given[name]}})
    same = {
        "--seed": (run.seed, run.seed if seed is None else seed),
        "--pipeline": (run.pipelines, options.pipelines),
        "--focus": (run.focus, options.selection.focus),
        "--exclude": (run.exclude, options.selection.exclude),
        "--backend": (run.backend, options.target.backend),
        "--baseline": (run.baseline, options.baseline),
        "--preload or --ops": (run.preloads, options.target.preloads),
    }
    for flag, (then, now) in same.items():
        if then != now:
            value = " ".join(map(str, then)) if isinstance(then, tuple) else then
            had = f"no {flag}" if then in ((), None) else f"{flag} {value}"
            raise CannotRun(f"the run to resume had {had}; give the same, or leave out --resume")
    return options
