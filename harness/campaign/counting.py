"""Turns the verdicts on one program into what a summary counts."""

from ...oracles.judge.verdict import Verdict
from ...strategies.constructs.registry import CONSTRUCTS, features
from ...strategies.ir.program import Program, count_steps
from ...strategies.tracing.validate import trace
from ..store.summary import Outcome
from ..triage.minimizing import Masked

_WHAT_RAN = ("compiled", "compiled_autograd", "triton_kernels", "gpu_kernels", "gpu_binaries", "fused_attention")


def of_first_check(program: Program, verdict: Verdict, checking_seconds: float) -> Outcome:
    held = features(program, trace(program))
    reasons = [(kind, getattr(verdict, kind)) for kind in ("invalid", "unsupported", "refused", "jax_abstained")]
    reasons += [("unsettled", question) for question in sorted(verdict.unsettled)]
    return Outcome(
        steps=count_steps(program),
        checking_seconds=checking_seconds,
        counted=[name for name, value in vars(verdict).items() if value],
        constructs=[name for name in CONSTRUCTS if name in held],
        reasons=[(kind, reason) for kind, reason in reasons if reason],
    )


def add_further_check(outcome: Outcome, verdict: Verdict) -> None:
    if verdict.checked:
        outcome.counted += [name for name in _WHAT_RAN if getattr(verdict, name) and name not in outcome.counted]


def add_check_with_cures(outcome: Outcome, verdict: Verdict) -> None:
    if verdict.checked and "checked" not in outcome.counted:
        outcome.counted = [name for name in outcome.counted if name != "inconclusive"]
        outcome.counted += ["checked", "checked_with_cures"]
    add_further_check(outcome, verdict)


def add_masked(outcome: Outcome, masked: Masked) -> None:
    what, (program, config) = f"{masked.symptom.kind} {masked.symptom.detail}".strip(), masked.case
    outcome.reasons.append(("masked", what))
    outcome.masked.append(f"{what}, under {config.label}, with {', '.join(masked.cures)} cured:\n{program.to_json()}")
