"""Triage's decisions, on a fake compiler whose faults are predicates."""

import math

import pytest
from fake_runner import (
    WRONG_OUTPUT,
    FakeRunner,
    Fault,
    case,
    error,
    explain,
    minimal,
    ops_of,
    recognize,
    runners,
    triage,
)
from msgspec.structs import replace

from gradsift.harness.triage.bug import Bug, Reruns
from gradsift.harness.triage.investigation import Investigation, Result
from gradsift.harness.triage.shrinking import Shrinker
from gradsift.harness.triage.triage import Unexplained
from gradsift.oracles.judge.verdict import Symptom
from gradsift.strategies.ir.program import Schedule


def earlier(op, symptom=WRONG_OUTPUT, stage="aot", culprit=None):
    return Bug(f"earlier | {op}", "new", symptom, stage, False, ((f"op:{op}",),), culprit)


def test_a_correct_program_costs_triage_no_compile():
    tools = runners(Fault("erf"))
    assert recognize(tools, [Fault("erf")], case("sin"), [earlier("sin")]) == []
    assert tools.warm.compiles == tools.fresh.compiles == 0


@pytest.mark.parametrize(
    ("backend", "compiled_autograd", "stage"),
    [
        ("eager", False, "dynamo"),
        ("aot_eager", False, "aot"),
        ("aot_eager", True, "compiled_autograd"),
        ("aot_eager_decomp_partition", False, "decomposition"),
        ("inductor", False, "inductor"),
        ("inductor", True, "inductor"),
    ],
)
def test_a_bug_is_shrunk_and_located_at_the_lowest_stage_that_shows_it(backend, compiled_autograd, stage):
    (result,) = explain([Fault("erf", backend, compiled_autograd=compiled_autograd)], case("sin", "erf", "cos"))
    assert (result.status, minimal(result), result.reruns) == ("new", ["erf"], Reruns(4, 4))
    assert (result.bug.stage, result.bug.needs_compiled_autograd) == (stage, compiled_autograd)
    assert result.bug.patterns == (("op:erf",),)


def test_a_fault_that_the_decompositions_alone_lack_is_aotautograds():
    (result,) = explain([Fault("erf", "aot_eager_decomp_partition")], case("erf"))
    assert (result.stage, result.bug.stage) == ("aot", "decomposition")


def test_two_bugs_in_one_program_are_minimized_one_at_a_time():
    faults = [Fault("erf"), Fault("atan")]
    (first,) = recognize(runners(*faults), faults, case("sin", "erf", "atan"))
    one, second = triage(runners(*faults)).minimize(first)
    (other,) = triage(runners(*faults)).minimize(second)
    assert sorted([minimal(one), minimal(other)]) == [["atan"], ["erf"]]
    assert minimal(one)[0] not in ops_of(second.seen.case.program)


def test_a_program_gives_at_most_eight_bugs():
    ops = ["erf", "tanh", "cos", "sigmoid", "square", "abs", "relu", "silu", "softsign"]
    found = explain([Fault(op, symptom=error(op)) for op in ops], case(*ops), [earlier(op, error(op)) for op in ops])
    assert [bug.signature for bug in found] == [f"earlier | {op}" for op in ops[:8]]


def test_an_earlier_bug_is_recognized_without_a_shrink():
    tools = runners(Fault("erf"))
    assert recognize(tools, [Fault("erf")], case("sin", "erf", "cos"), [earlier("erf")]) == [earlier("erf")]
    # Three find the stage, one is without the pattern there, and one checks the rest of the program.
    assert (tools.warm.compiles, tools.fresh.compiles) == (5, 0)


def test_an_earlier_bug_hides_no_other():
    found = explain([Fault("erf"), Fault("tanh")], case("erf", "tanh"), [earlier("erf")])
    assert (minimal(found[0]), found[0].status, found[1:]) == (["tanh"], "new", [earlier("erf")])


@pytest.mark.parametrize("bug", [earlier("cos"), earlier("erf", stage="inductor"), earlier("erf", Symptom("effect"))])
def test_an_earlier_bug_of_another_pattern_stage_or_kind_explains_nothing(bug):
    (result,) = explain([Fault("erf")], case("erf", "cos"), [bug])
    assert (result.status, minimal(result)) == ("new", ["erf"])


def test_an_earlier_bug_explains_nothing_if_the_program_fails_otherwise_without_it():
    without_cos = Fault("erf", symptom=error("no"), when=lambda case, _: "cos" not in ops_of(case.program))
    first, *_ = explain([Fault("erf"), without_cos], case("erf", "cos"), [earlier("cos")])
    assert isinstance(first, Result) and "erf" in minimal(first)


@pytest.mark.parametrize("symptom", [WRONG_OUTPUT, error("no")])
def test_a_bug_that_was_found_is_recognized_in_another_program(symptom):
    faults = [Fault("erf", symptom=symptom)]
    (first,) = explain(faults, case("sin", "erf"))
    assert recognize(runners(*faults), faults, case("tanh", "erf", "cos"), [first.bug]) == [first.bug]


def test_a_duplicate_that_shows_only_once_shrunk_teaches_the_bug_its_pattern():
    (first,) = explain([Fault("erf")], case("erf"))
    narrow = replace(first.bug, patterns=(("op:cos",),))
    (again,) = explain([Fault("erf")], case("sin", "erf"), [narrow])
    assert again == replace(narrow, patterns=(("op:cos",), ("op:erf",)))


def test_one_error_with_two_explanations_is_one_bug():
    faults = [Fault(op, symptom=error(f"Cannot compile. It holds {op}")) for op in ("erf", "tanh")]
    first, again = explain(faults, case("erf", "tanh"))
    assert isinstance(again, Bug) and again.signature == first.bug.signature


def test_an_error_that_a_later_stage_rewords_is_named_as_it_is_first_raised():
    faults = [Fault("erf", "inductor", error("wrapped")), Fault("erf", "aot_eager", error("original"))]
    (result,) = explain(faults, case("erf"))
    assert (result.bug.stage, result.bug.symptom) == ("aot", error("original"))
    assert recognize(runners(*faults), faults, case("erf", "cos"), [result.bug]) == [result.bug]


def test_a_wrong_output_after_an_optimizer_step_is_the_wrong_gradient_before_it():
    stepped = Fault("erf", when=lambda case, _: "optimizer_step" in case.program.schedule.actions)
    faults, entry = [stepped, Fault("erf", symptom=Symptom("gradient"))], earlier("erf", Symptom("gradient"))
    assert explain(faults, case("erf", "cos", schedule=Schedule(actions=("optimizer_step",))), [entry]) == [entry]


def alone(case, _):
    return len(case.program.steps) == 1


def test_a_shrink_does_not_slide_to_another_bug_of_a_lower_stage():
    either = Fault("", "inductor", when=lambda case, _: ops_of(case.program).count("erf") + len(case.program.steps) > 2)
    result = explain([either, Fault("erf", when=alone), Fault("cos", when=alone)], case("cos", "erf", "cos"))[0]
    assert (result.bug.stage, len(minimal(result))) == ("inductor", 2)


def test_a_bug_that_surfaces_late_in_a_large_program_moves_down_to_its_own_stage():
    (result,) = explain([Fault("erf", "inductor"), Fault("erf", when=alone)], case("sin", "erf"))
    assert (result.bug.stage, minimal(result)) == ("aot", ["erf"])


def test_only_what_the_baseline_lacks_is_new():
    found = explain([Fault("erf"), Fault("tanh")], case("erf", "tanh"), baseline=[Fault("erf")])
    assert {result.status: minimal(result) for result in found} == {"preexisting": ["erf"], "new": ["tanh"]}


def test_a_shrink_does_not_slide_to_a_bug_of_the_baseline():
    (result,) = explain([Fault("erf")], case("erf", "cos"), baseline=[Fault("erf", when=alone)])
    assert (result.status, len(minimal(result))) == ("new", 2)


def test_a_preexisting_bug_explains_only_what_the_baseline_shows():
    old, start = replace(earlier("erf"), status="preexisting"), case("erf", "cos")
    assert explain([Fault("erf")], start, [old], baseline=[Fault("erf")]) == [old]
    assert explain([Fault("erf")], start, [old], baseline=[])[0].status == "new"


SOMETIMES = Fault("erf", when=lambda _, runner: runner.process % 3 != 2)


def test_a_fault_of_some_processes_is_flaky_with_its_rate_and_is_minimized_once():
    (result,) = explain([SOMETIMES], case("sin", "erf"))
    assert (result.status, minimal(result), result.reruns) == ("flaky", ["erf"], Reruns(8, 12))
    assert explain([SOMETIMES], case("erf", "cos"), [result.bug]) == [result.bug]


def test_what_never_shows_again_is_flaky_and_kept_as_it_was_seen():
    start = case("sin", "erf")
    (mismatch,) = FakeRunner([Fault("erf")]).check(start).mismatches
    result = Investigation(runners(), mismatch, [case("cos")]).run(start)
    assert (result.status, result.bug.stage, result.reruns.shown, result.shrunk.case) == ("flaky", None, 0, start)


AFTER_TANH = Fault("erf", when=lambda _, runner: any("tanh" in ops_of(each.program) for each in runner.history))


def test_a_stateful_bug_keeps_only_the_earlier_program_that_it_needs():
    history = [case("sin"), case("cos", "tanh"), case("cos"), case("abs")]
    (result,) = explain([AFTER_TANH], case("sin", "erf"), history=history)
    assert (result.status, minimal(result), result.bug.stage) == ("new", ["erf"], "aot")
    assert [ops_of(earlier.program) for earlier in result.history] == [["tanh"]]
    assert explain([AFTER_TANH], case("erf", "cos"), [result.bug], history) == [result.bug]
    assert explain([AFTER_TANH], case("erf"), history=history, baseline=[AFTER_TANH])[0].status == "preexisting"


@pytest.mark.parametrize(
    ("parts", "culprit"),
    [
        (("lowerings:erf",), "lowerings:erf"),
        (("post_grad_passes:",), "post_grad_passes:"),
        (("lowerings:erf", "post_grad_passes:"), "lowerings:erf"),
        (("lowerings:erf", "lowerings:tanh"), None),
        ((), None),
    ],
)
def test_a_culprit_is_the_one_part_without_which_the_bug_is_gone(parts, culprit):
    (result,) = explain([Fault("erf tanh", "inductor", parts=parts)], case("erf", "tanh"))
    assert result.bug.culprit == culprit


def test_a_symptom_that_does_not_show_again_has_no_culprit():
    runner, start = FakeRunner([Fault("erf", "inductor", when=lambda _, runner: not runner.history)]), case("erf")
    assert runner.shows(start, WRONG_OUTPUT)
    assert Shrinker(runner, [], math.inf).shrink(start, WRONG_OUTPUT).culprit is None


def test_a_part_whose_absence_breaks_the_compiler_is_no_culprit():
    broken = Fault("erf", "inductor", error("no"), when=lambda case, _: bool(case.config.disabled))
    (result,) = explain([Fault("erf", "inductor", parts=("lowerings:erf",)), broken], case("erf"))
    assert result.bug.culprit is None


def test_a_culprit_explains_a_program_without_its_pattern_and_hides_no_other_bug():
    entry = earlier("cos", stage="inductor", culprit="post_grad_passes:")
    faults = [Fault("erf", "inductor", parts=(entry.culprit,)), Fault("tanh", "inductor", Symptom("effect", "lost"))]
    first, second = explain(faults, case("erf", "tanh"), [entry])
    assert (first, minimal(second), second.shrunk.case.config.disabled) == (entry, ["tanh"], ())


def test_a_shrink_that_runs_out_of_time_says_so():
    start = case("sin", "erf")
    (mismatch,) = FakeRunner([Fault("erf")]).check(start).mismatches
    result = Investigation(runners(Fault("erf")), mismatch, seconds=0).run(start)
    assert isinstance(result, Result) and (minimal(result), result.shrunk.finished) == (["sin", "erf"], False)


# Without the pattern the program fails in another way, so its removal proves nothing.
NEEDS_ERF = Fault("", symptom=error("no"), when=lambda start, _: "erf" not in ops_of(start.program))


def test_a_small_program_that_holds_an_earlier_finding_is_not_shrunk_again():
    faults, bug = [Fault("erf"), NEEDS_ERF], earlier("erf")
    tools = runners(*faults)
    assert recognize(tools, faults, case("erf", "tanh"), [bug])[0] == bug and not tools.fresh.compiles


@pytest.mark.parametrize("ops", ["erf tanh", "tanh"])
def test_a_small_program_that_holds_an_earlier_finding_hides_no_other_bug(ops):
    # Here only the op that stands in for the pattern's fails, and a piece without either runs.
    faults = [Fault(ops), Fault("clone", symptom=error("no"))]
    (found,) = recognize(runners(*faults), faults, case("erf", "tanh"), [earlier("erf")])
    assert isinstance(found, Unexplained)
