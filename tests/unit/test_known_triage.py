"""What a known bug excuses and what it must not, on a fake compiler whose faults are predicates."""

import pytest
from builders import call, program
from fake_runner import (
    MISFIT,
    TOP,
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

from gradsift.harness.run.checker import Case
from gradsift.harness.run.pipelines import BackendConfig
from gradsift.harness.run.widening import Check
from gradsift.harness.triage.bug import Bug
from gradsift.harness.triage.curing import Curing
from gradsift.harness.triage.known import ACTIVE, Entry, Standing
from gradsift.harness.triage.known_bugs import KnownBugs
from gradsift.harness.triage.minimizing import Masked
from gradsift.harness.triage.triage import Rerun, Unexplained
from gradsift.oracles.judge.verdict import Symptom
from gradsift.strategies.ir.program import Settings

IN_EAGER = Symptom("gradient", in_eager=True)
BOTH_SORTS = pytest.mark.parametrize("symptom", [WRONG_OUTPUT, error("no")], ids=["silent", "error"])


def entry(ops, symptom=WRONG_OUTPUT, stage="aot", **fields):
    stored = case(*ops.split()).program.to_json()
    return Entry(name=ops, kind=symptom.kind, detail=symptom.detail, stage=stage, stored_program=stored, **fields)


def outline(found):
    """Known bugs by name, and new ones by their ops."""
    return [each.signature.removeprefix("known | ") if isinstance(each, Bug) else minimal(each) for each in found]


def standing(known, *faults):
    return KnownBugs([known], runners(*faults), {"cpp": TOP}).standing(known)


@pytest.mark.parametrize(
    ("faults", "cure", "expected"),
    [
        ([Fault("erf", cure="c")], "c", Standing(True, ACTIVE)),
        ([], "c", Standing(False)),
        ([Fault("erf")], "", Standing(True)),
        ([Fault("erf")], "c", Standing(True, "its programs fail with it too")),
        ([Fault("erf")], MISFIT, Standing(True, "it does not fit this torch: no such function")),
        ([Fault("erf", cure="c"), Fault("erf", error=0.001)], "c", Standing(False, "its programs fail with it too")),
        ([Fault("erf"), Fault("erf", error=0.1)], "", Standing(False)),
    ],
)
def test_an_entry_is_active_only_as_recorded_and_a_cure_only_if_it_mends(faults, cure, expected):
    assert standing(entry("erf", cure=cure, errors={"output": 0.5}), *faults) == expected


def test_a_cured_error_costs_one_compile_and_the_program_is_then_checked():
    fault = Fault("erf", symptom=error("no"), cure="c")
    tools, known = runners(fault), entry("erf", error("no"), cure="c")
    bug, cured = recognize(tools, [fault], case("sin", "erf"), entries=[entry("cos", cure="other"), known])
    assert bug == known.bug and isinstance(cured, Rerun) and cured.verdict.checked
    # One more in each process proves the cure.
    assert (tools.warm.compiles, tools.curable.compiles, tools.fresh.compiles) == (1, 2, 0)


@BOTH_SORTS
def test_a_cure_covers_programs_that_are_unlike_its_own(symptom):
    other = Symptom(symptom.kind, symptom.detail.replace("no", "reworded"))
    faults = [Fault("erf", symptom=symptom, cure="c"), Fault("tanh", symptom=other, cure="c")]
    entries = [*(entry(op, symptom, cure=op) for op in ("sin", "cos", "tanh", "abs")), entry("erf", symptom, cure="c")]
    assert outline(recognize(runners(*faults), faults, case("sin", "tanh"), entries=entries)[:-1]) == ["erf"]


def test_two_known_bugs_in_one_wrong_value_are_both_named_and_no_third():
    faults = [Fault(op, cure=op, error=0.2) for op in ("erf", "cos", "tanh")]
    entries = [entry(op, cure=op) for op in ("erf", "cos", "tanh")]
    assert sorted(outline(explain(faults, case("erf", "tanh"), entries=entries))) == ["erf", "tanh"]


@BOTH_SORTS
@pytest.mark.parametrize("cure", ["c", ""])
def test_a_known_bug_hides_none_in_another_op(symptom, cure):
    faults = [Fault("erf", symptom=symptom, cure="c"), Fault("tanh")]
    found = explain(faults, case("erf", "tanh"), entries=[entry("erf", symptom, cure=cure)])
    assert ["tanh"] in outline(found) and all(each.status in ("new", "known") for each in found)


def test_a_shrink_with_the_cures_on_does_not_slide_to_the_known_bug():
    faults = [Fault("erf", cure="c"), Fault("erf cos", error=0.01)]
    first, *_ = explain(faults, case("erf", "cos", "sin"), entries=[entry("erf", cure="c")])
    assert (first.status, minimal(first)) == ("new", ["erf", "cos"])


def test_a_cure_that_is_not_active_excuses_nothing():
    (result,) = explain([Fault("tanh", cure="c")], case("tanh"), entries=[entry("erf", cure="c")])
    assert (result.status, minimal(result)) == ("new", ["tanh"])


@pytest.mark.parametrize(
    "shows",
    [
        lambda case, runner: not runner.cures or case in runner.history,
        lambda case, runner: not runner.cures and case not in runner.history,
    ],
    ids=["back with the cure on", "gone without the cure too"],
)
def test_a_fault_that_hides_by_chance_is_not_put_down_to_the_cure_that_was_on(shows):
    tools = runners(Fault("erf", cure="c"), Fault("tanh", when=shows))
    start, known = case("tanh"), entry("erf", cure="c")
    (mismatch,) = tools.warm.check(start).mismatches
    assert Curing(tools, KnownBugs([known], tools, {"cpp": TOP}), []).of_any(start, mismatch) == []


def test_a_cure_that_breaks_the_compile_excuses_nothing():
    breaks = Fault("tanh", symptom=error("broken"), when=lambda _, runner: bool(runner.cures))
    faults = [Fault("erf", cure="c"), Fault("tanh"), breaks]
    assert outline(explain(faults, case("tanh"), entries=[entry("erf", cure="c")])) == [["tanh"]]


def test_a_cure_that_breaks_every_compile_spoils_no_other():
    breaks = Fault("", symptom=error("broken"), when=lambda _, runner: "bad" in runner.cures.values())
    faults = [Fault("erf", cure="c"), Fault("tanh", cure="c"), Fault("cos"), breaks]
    entries = [entry("cos", cure="bad"), entry("erf", cure="c")]
    assert outline(recognize(runners(*faults), faults, case("tanh"), entries=entries)[:1]) == ["erf"]
    assert outline(explain(faults, case("cos", "sin"), entries=entries)) == ["cos"]


def test_a_known_bug_of_the_baseline_does_not_make_a_regression_preexisting():
    cured = Fault("erf", cure="c")
    faults, entries = [cured, Fault("erf cos", error=0.01)], [entry("erf", cure="c")]
    first, *_ = explain(faults, case("erf", "cos"), entries=entries, baseline=[cured])
    assert (first.status, minimal(first)) == ("new", ["erf", "cos"])


def test_a_bug_in_a_program_with_a_cured_one_can_be_accepted():
    faults, entries = [Fault("erf", cure="c"), Fault("erf cos", error=0.001)], [entry("erf", cure="c")]
    first, *_ = explain(faults, case("erf", "cos"), entries=entries)
    entries.append(entry("erf cos", signature=first.bug.signature))
    assert {bug.status for bug in explain(faults, case("erf", "cos"), entries=entries)} == {"known"}


def test_a_mismatch_that_does_not_come_again_is_not_put_down_to_a_cure():
    tools = runners(Fault("erf", cure="c"))
    (found,) = recognize(tools, [Fault("erf")], case("cos", "erf"), entries=[entry("erf", cure="c")])[:1]
    assert isinstance(found, Bug)
    (found,) = recognize(tools, [Fault("cos")], case("cos"), entries=[entry("erf", cure="c")])
    assert isinstance(found, Unexplained)


def test_what_shows_only_with_a_cure_is_no_finding():
    of_cure = Fault("tanh", when=lambda _, runner: bool(runner.cures))
    faults, known = [Fault("erf", symptom=error("no"), cure="c"), of_cure], entry("erf", error("no"), cure="c")
    masked = Masked(case("tanh")._replace(config=BackendConfig("aot_eager")), WRONG_OUTPUT, ["erf"])
    assert explain(faults, case("erf", "tanh"), entries=[known]) == [known.bug, masked]


@BOTH_SORTS
@pytest.mark.parametrize("cure", ["", MISFIT])
def test_without_a_cure_a_bug_is_known_by_its_program_and_without_a_shrink(symptom, cure):
    faults, entries = [Fault("erf", symptom=symptom)], [entry("erf", symptom, cure=cure)]
    assert outline(recognize(runners(*faults), faults, case("sin", "erf", "cos"), entries=entries)) == ["erf"]


@BOTH_SORTS
def test_a_stale_entry_explains_nothing(symptom):
    faults = [Fault("erf cos", symptom=symptom)]
    assert outline(explain(faults, case("erf", "cos"), entries=[entry("erf", symptom)])) == [["erf", "cos"]]


@pytest.mark.parametrize(
    ("message", "found"), [("No size. Try this.", "erf"), ("No size.", "erf"), ("No stride. See the docs.", ["erf"])]
)
def test_an_entry_outlives_a_rewording_of_its_error_but_for_the_first_sentence(message, found):
    faults, entries = [Fault("erf", symptom=error(message))], [entry("erf", error("No size. See the docs."))]
    assert outline(explain(faults, case("erf", "cos"), entries=entries)) == [found]


@pytest.mark.parametrize("other", [entry("erf", stage="inductor"), entry("erf", Symptom("effect"))])
def test_an_entry_of_another_stage_or_kind_explains_nothing(other):
    assert outline(explain([Fault("erf")], case("erf", "cos"), entries=[other])) == [["erf"]]


def wide(start, _):
    return start.program.inputs[0].shape[0] > 2


@pytest.mark.parametrize(("known_error", "new_error"), [(1e-8, 0.5), (0.5, 0.001)])
def test_another_bug_in_the_same_op_is_told_by_its_size(known_error, new_error):
    faults = [
        Fault("erf", when=lambda *args: not wide(*args), error=known_error),
        Fault("erf", when=wide, error=new_error),
    ]
    start = Case(program(call("t1 = erf x1"), outputs="t1", shape=(5,)), TOP)
    (result,) = explain(faults, start, entries=[entry("erf")])
    assert (result.status, result.shrunk.case.program.inputs[0].shape) == ("new", (3,))


def test_steps_that_are_not_connected_as_in_the_stored_program_are_not_its_bug():
    def feeds(start, _):
        steps = {step.op: step for step in start.program.steps}
        return steps["erf"].out in steps["cos"].args

    faults = [Fault("erf cos", when=feeds), Fault("erf cos tanh")]
    (result,) = explain(faults, case("cos", "erf", "tanh"), entries=[entry("erf cos")])
    assert (result.status, len(minimal(result))) == ("new", 3)


def test_a_program_that_fails_otherwise_without_the_piece_is_shrunk():
    def lacks_erf(start, _):
        return "erf" not in ops_of(start.program)

    faults = [Fault("erf"), Fault("cos", symptom=error("no"), when=lacks_erf)]
    (found,) = recognize(runners(*faults), faults, case("erf", "cos"), entries=[entry("erf")])
    assert isinstance(found, Unexplained)


def test_a_known_bug_of_eager_hides_none_of_compiled_code_in_the_same_op():
    faults = [Fault("erf", symptom=IN_EAGER, error=1e-8), Fault("erf", symptom=Symptom("gradient"))]
    known, new = explain(faults, case("sin", "erf"), entries=[entry("erf", IN_EAGER, "eager")])
    assert (known.status, new.status, new.bug.stage, minimal(new)) == ("known", "new", "aot", ["erf"])


def test_one_assertion_that_fails_for_an_unlike_program_is_another_bug():
    faults = [Fault(op, symptom=error("no")) for op in ("erf", "tanh")]
    assert outline(explain(faults, case("tanh", "sin"), entries=[entry("erf", error("no"))])) == [["tanh"]]


def test_an_error_that_only_the_autograd_engine_passes_on_is_not_known_by_its_site():
    general = Symptom("error", "RuntimeError: no in graph.py:_engine_run_backward")
    faults = [Fault(op, symptom=general) for op in ("erf", "tanh")]
    assert outline(explain(faults, case("erf", "sin"), entries=[entry("erf", general)])) == ["erf"]
    assert outline(explain(faults, case("tanh", "sin"), entries=[entry("erf", general)])) == [["tanh"]]


def test_an_entry_written_by_hand_covers_its_bug_though_its_program_is_not_minimal():
    assert outline(explain([Fault("erf")], case("erf", "cos"), entries=[entry("tanh erf")])) == ["tanh erf"]


def test_an_entry_covers_its_bug_without_what_its_program_holds_by_chance():
    by_chance = case("erf", settings=Settings(dynamic=True)).program.to_json()
    known = replace(entry("erf", errors={"output": 0.5}), stored_program=by_chance)
    assert outline(explain([Fault("erf")], case("erf", "cos"), entries=[known])) == ["erf"]


def test_an_entry_without_a_detail_takes_any():
    gained = Symptom("alias", "output alias gained")
    faults = [Fault("erf", symptom=gained), Fault("cos")]
    assert outline(explain(faults, case("erf"), entries=[entry("erf", Symptom("alias"))])) == ["erf"]
    assert outline(explain(faults, case("cos"), entries=[entry("erf", Symptom("alias"))])) == [["cos"]]


def test_an_accepted_culprit_covers_other_ops_only_if_they_are_wrong_by_as_much():
    known = entry(
        "erf", stage="inductor", culprit="post_grad_passes:", signature="inductor | wrong result | post_grad_passes:"
    )
    faults = [Fault(op, "inductor", parts=(known.culprit,)) for op in ("erf", "cos")]
    faults.append(Fault("tanh", "inductor", parts=(known.culprit,), error=0.001))
    assert [bug.status for bug in explain(faults, case("cos"), entries=[known])] == ["known"]
    (result,) = explain(faults, case("tanh"), entries=[known])
    assert result.status == "new" and result.bug.signature == f"{known.signature} | unlike the known finding"


def hits_in_turn(faults, entries, *starts):
    """What one worker makes of each case, and how many compiles that takes."""
    tools = runners(*faults)
    sorter = triage(tools, entries)
    for start in starts:
        before = tools.warm.compiles + tools.curable.compiles
        found = list(sorter.recognize([Check(start, FakeRunner(faults).check(start), [])], []))
        yield found, tools.warm.compiles + tools.curable.compiles - before


@BOTH_SORTS
def test_the_cure_that_mended_an_alike_mismatch_is_tried_first(symptom):
    faults = [Fault("erf", symptom=symptom, cure="c"), Fault("tanh", symptom=symptom, cure="c")]
    entries = [*(entry(op, symptom, cure=op) for op in ("sin", "cos", "abs", "exp")), entry("erf", symptom, cure="c")]
    (_, first), (found, second) = hits_in_turn(faults, entries, case("tanh"), case("tanh", "neg"))
    # It shows again and is mended at its own stage, and then the whole pipeline runs with the cure.
    assert outline(found[:1]) == ["erf"] and second == 3 < first


@BOTH_SORTS
def test_a_cure_that_mended_an_alike_mismatch_excuses_no_other_bug(symptom):
    faults, entries = (
        [Fault("erf", symptom=symptom, cure="c"), Fault("cos", symptom=symptom)],
        [entry("erf", symptom, cure="c")],
    )
    _, (found, _) = hits_in_turn(faults, entries, case("erf"), case("erf", "cos"))
    assert isinstance(found[-1], Unexplained)
