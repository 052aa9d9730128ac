"""What a run stores of its options, and what `--resume` takes from that."""

from typing import Any

from ..errors import CannotRun
from ..store.folder import Folder
from ..store.summary import Summary
from .flags import FLAGS
from .options import Options, make_options


def stored_options(options: Options) -> dict[str, Any]:
    """By their names in a Summary. A resumed run must have the same."""
    selection, target = options.selection, options.target
    what = {"pipelines": options.pipelines, "focus": selection.focus, "exclude": selection.exclude}
    return what | {"backend": target.backend, "baseline": options.baseline, "preloads": target.preloads}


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
    flags = {flag.keyword: f"--{name}" for name, flag in FLAGS.items()}
    flags |= {"seed": "--seed", "preloads": "--preload or --ops"}
    for name, now in {"seed": run.seed if seed is None else seed, **stored_options(options)}.items():
        if (then := getattr(run, name)) != now:
            value = " ".join(map(str, then)) if isinstance(then, tuple) else then
            had = f"no {flags[name]}" if then in ((), None) else f"{flags[name]} {value}"
            raise CannotRun(f"the run to resume had {had}; give the same, or leave out --resume")
    return options
