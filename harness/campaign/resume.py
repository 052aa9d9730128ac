"""What a run stores of its options, and what `--resume` takes from that."""

from pathlib import Path
from typing import Any

from ..errors import CannotRun
from ..store.folder import Folder
from ..store.known_file import load
from ..store.summary import Summary
from .flags import FLAGS
from .options import Options, make_options


def stored_options(options: Options) -> dict[str, Any]:
    """By their names in a Summary. A resumed run must have the same."""
    selection, target = options.selection, options.target
    focus, cover = (*selection.focus, *options.request.ops), options.request.cover
    what = {"pipelines": options.pipelines, "focus": focus, "exclude": selection.exclude, "cover": cover}
    return what | {"backend": target.backend, "baseline": options.baseline, "preloads": target.preloads}


def run_to_resume(folder: Folder) -> Summary | None:
    """None if no run has begun there, so that a job that is restarted can always pass --resume."""
    if folder.latest and (folder.latest.merged or not folder.latest.started):
        raise CannotRun(f"{folder.path} does not say where one run stopped, so there is nothing to resume")
    return folder.latest


def _holds_a_cure(path: Path) -> bool:
    """A cure is Python, which only a file named on this command line may bring."""
    return any(known.entry.cure and not known.shipped for known in load(str(path)))


def resumed_options(run: Summary, seed: int | None, given: dict[str, Any]) -> Options:
    """Data is taken from the run. What would be executed must be named again."""
    stored = {"pipelines": run.pipelines, "focus": run.focus, "exclude": run.exclude, "cover": run.cover}
    stored |= {"known_file": run.known, "backend": run.backend, "device": run.device}
    if not given["known_file"] and run.known and run.known != "none" and _holds_a_cure(Path(run.known)):
        raise CannotRun(f"the run to resume had --known {run.known}, which holds a cure; to run that, name it again")
    if run.device not in (FLAGS["device"].choices or ()) or not run.pipelines:
        raise CannotRun(f"the run to resume has no pipeline, or an unknown device: {run.device!r}")
    options = make_options(**{**given, **{name: value for name, value in stored.items() if not given[name]}})
    flags = {flag.keyword: f"--{name}" for name, flag in FLAGS.items()}
    flags |= {"seed": "--seed", "preloads": "--preload or --ops"}
    for name, now in {"seed": run.seed if seed is None else seed, **stored_options(options)}.items():
        if (then := getattr(run, name)) != now:
            value = " ".join(map(str, then)) if isinstance(then, tuple) else then
            had = f"no {flags[name]}" if then in ((), None) else f"{flags[name]} {value}"
            raise CannotRun(f"the run to resume had {had}; give the same, or leave out --resume")
    return options
