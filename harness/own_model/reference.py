"""Finds out from eager runs how a call can be judged."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ..errors import CannotTell
from ..run.pipelines import BackendConfig
from . import internals
from .calls import Action, Backward, Call
from .modes import Survey
from .running import observe

OVERWRITTEN = "has been modified by an inplace operation"


@dataclass(frozen=True)
class Reference:
    # What eager runs. It lacks the caller's writes to inputs if eager refuses those.
    call: Call
    survey: Survey
    # The results that can be differentiated.
    roots: list[str]
    # Why eager is its own baseline, though it is not in float64.
    why_not_wider: str = ""
    # All that the caller does, if eager refuses it.
    overwrites: tuple[Action, ...] = ()

    @property
    def to_compile(self) -> Call:
        return replace(self.call, use=replace(self.call.use, actions=self.overwrites or self.call.use.actions))

    @property
    def widens(self) -> bool:
        return self.survey.precision != "float64" and not self.why_not_wider

    def config_for(self, top: BackendConfig) -> dict[str, Any]:
        """Without these Inductor differs from eager by design."""
        needed = {internals.EAGER_RANDOM: self.survey.draws, internals.EAGER_CASTS: self.survey.rounds_on_purpose}
        return {path: True for path, holds in needed.items() if holds and top.decomposes}


def reference_of(call: Call) -> Reference:
    survey = Survey()
    try:
        roots = observe(call, Backward(), mode=survey).roots
    except Exception as error:
        if call.use.overwrites_inputs() and OVERWRITTEN in str(error):
            return replace(reference_of(replace(call, use=call.use.without_overwrites())), overwrites=call.use.actions)
        if call.use.cotangents is None and survey.differentiates:
            # A train step may return its loss with a graph that it has used up.
            step = reference_of(replace(call, use=replace(call.use, cotangents={})))
            if step.survey.differentiates:
                return step
        raise
    return Reference(call, survey, roots, "" if survey.precision == "float64" else _why_not_wider(call, survey))


def _why_not_wider(call: Call, survey: Survey) -> str:
    wider = Survey()
    try:
        observe(call.in_dtype(torch.float64), Backward(), mode=wider)
    except CannotTell:
        raise
    except Exception as error:
        return f"the model does not run in float64: {' '.join(str(error).split())[:200]}"
    return "" if wider.draws == survey.draws else "in float64 the model draws other random numbers"
