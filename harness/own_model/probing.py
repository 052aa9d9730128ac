"""Asks whether another case shows the same difference, within a time limit."""

import gc
import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pebble
import pebble.concurrent
import torch

from ...oracles.judge.verdict import Symptom
from . import internals
from .attempts import Attempt, Case, attempt
from .calls import Backward, Call
from .compiling import Settings
from .judging import Difference, Judge, Judgement
from .modes import Survey
from .reference import Reference, reference_of

_FORK_SECONDS = 600


@dataclass(frozen=True)
class Shown:
    case: Case
    attempt: Attempt
    difference: Difference


class Probe:
    def __init__(self, symptom: Symptom) -> None:
        self.symptom = symptom
        self.deadline = float("inf")
        # What Dynamo's compiled code was made with, since it last forgot.
        self._compiled_with: Settings | None = None

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def case_of(self, call: Call, settings: Settings) -> Case | None:
        """None if eager cannot run it, as it need not a piece that is taken out of a model."""
        try:
            # A crash needs no survey, and one that comes of AOTAutograd's dispatch modes may come of that one too.
            reference = Reference(call, Survey(), []) if self.symptom.kind == "crash" else reference_of(call)
            return Case(Judge(reference, Backward()), settings)
        except Exception:
            return None

    def attempt(self, case: Case, afresh: bool = True) -> Attempt:
        if afresh or case.settings is not self._compiled_with:
            torch.compiler.reset()
        self._compiled_with = case.settings
        return _in_fork(case) if self.symptom.kind == "crash" else attempt(case, with_history=True)

    def shows(self, case: Case, afresh: bool = True) -> Shown | None:
        tried = self.attempt(case, afresh)
        same = next((each for each in tried.judgement.wrong if _is_alike(each.symptom, self.symptom)), None)
        return same and Shown(case, tried, same)


def _is_alike(first: Symptom, second: Symptom) -> bool:
    """In a part of the model, a wrong number may be an output where in the whole it was a gradient."""
    return first.can_cause(second) or second.can_cause(first)


def _in_fork(case: Case) -> Attempt:
    run = pebble.concurrent.process(timeout=_FORK_SECONDS, mp_context=multiprocessing.get_context("fork"))(_forked)
    try:
        return run(case).result()
    except pebble.ProcessExpired as death:
        how = signal.Signals(-death.exitcode).name if death.exitcode < 0 else f"exit code {death.exitcode}"
        return Attempt(Judgement([Difference("the run", Symptom("crash"), {"compiled": f"it ended with {how}"})]))
    except TimeoutError:
        return Attempt(refusal="it did not end")


def _forked(case: Case) -> Attempt:
    def run() -> Attempt:
        single = case.under(case.settings.with_config({internals.COMPILE_THREADS: 1}))
        tried = attempt(single, with_history=True, judged=False)
        # A damaged heap shows when memory is freed.
        gc.collect()
        return tried

    # The OpenMP threads of the thread that forked are gone, and it would wait for them.
    with ThreadPoolExecutor(1) as fresh:
        return fresh.submit(run).result()
