"""Against stand-in bugs, which cost no compile."""

import statistics

import pytest
from builders import call, chain, function, program

from gradsift.harness.minimize.pattern_removal import essential_pattern, remove_pattern
from gradsift.harness.minimize.patterns import matches, sites
from gradsift.harness.minimize.pieces import piece_like
from gradsift.harness.minimize.reducer import Reducer
from gradsift.strategies.generate.seeded import seeded_program
from gradsift.strategies.generate.swarm import Selection
from gradsift.strategies.ir.program import Schedule, Settings, count_steps
from gradsift.strategies.ir.steps import calls
from gradsift.strategies.tracing.validate import trace

PATTERNS = {
    ("op:tanh",): 1,
    ("op:matmul",): 1,
    ("write target:view",): 2,
    ("op:record in:backward",): 2,
    ("checkpoint reentrant", "op:cos"): 3,
    ("output is:of_function_alias",): 1,
}


def has(pattern):
    return lambda candidate: matches(pattern, sites(candidate, trace(candidate)))


@pytest.fixture(scope="module")
def generated():
    selections = [Selection()] * 150 + [Selection(focus=("reentrant", "op:cos"))] * 5
    return list(filter(None, (seeded_program(0, index, selection) for index, selection in enumerate(selections))))


@pytest.mark.parametrize("pattern", PATTERNS, ids="; ".join)
def test_programs_reduce_to_what_the_bug_needs(generated, pattern):
    reduced = [Reducer(has(pattern)).reduce(each) for each in list(filter(has(pattern), generated))[:3]]
    assert all(map(has(pattern), reduced))
    assert statistics.median(map(count_steps, reduced)) <= PATTERNS[pattern]
    assert {(each.dtype, each.schedule, each.settings) for each in reduced} == {("float64", Schedule(), Settings())}


@pytest.mark.parametrize("pattern", PATTERNS, ids="; ".join)
def test_removing_a_pattern_leaves_the_rest(generated, pattern):
    for each in list(filter(has(pattern), generated))[:6]:
        lighter = remove_pattern(each, pattern)
        assert not has(pattern)(lighter)
        assert count_steps(lighter) >= count_steps(each) / 2


def test_no_candidate_is_asked_about_twice(generated):
    asked = []

    def shows(candidate):
        asked.append(candidate.to_json())
        return has(("write",))(candidate)

    Reducer(shows).reduce(next(filter(has(("write",)), generated)))
    assert len(asked) == len(set(asked)) > 3


def test_a_setting_that_the_bug_needs_stays():
    needs = has(("settings dynamic",))
    reduced = Reducer(needs).reduce(chain("sin", "cos", dtype="float32", settings=Settings(dynamic=True)))
    assert (reduced.dtype, reduced.settings.dynamic) == ("float64", True)


def test_an_op_is_not_replaced_by_a_plain_one_that_has_a_bug_of_its_own():
    def ops(candidate):
        return {step.op for step in calls(candidate.steps)}

    assert ops(Reducer(lambda p: bool(ops(p) & {"erf", "scale"})).with_plainest_ops(chain("erf"))) == {"erf"}
    assert ops(Reducer(lambda p: bool(ops(p))).with_plainest_ops(chain("erf"))) == {"scale"}


def test_a_pattern_keeps_only_the_traits_that_matter():
    model = program(function([], "x1", "t1", [call("record g1", tag=1)], {}), outputs="t1")
    assert essential_pattern(model, has(("op:record in:backward",))) == ("function", "log in:backward op:record")


def test_a_piece_keeps_the_steps_that_are_like_the_minimal_programs_as_they_are():
    steps = call("t1 = sin x1"), call("t2 = leaky_relu t1", slope=0.3), call("t3 = cos t2")
    large = program(*steps, outputs="t3", shape=(4, 5), dtype="float32", settings=Settings(dynamic=True))
    piece = piece_like(program(call("t1 = leaky_relu x1", slope=0.1), outputs="t1"), large)
    assert [step.options for step in piece.steps] == [{"slope": 0.3}] and piece.inputs[0].shape == (4, 5)
    assert (piece.dtype, piece.settings) == ("float64", Settings())
    assert piece_like(chain("erf"), large) is None


def test_a_dead_step_that_the_bug_needs_does_not_stop_the_rest():
    model = program(
        call("t1 = erf x1"), *(call(f"t{n} = sin {f't{n - 1}' if n > 2 else 'x1'}") for n in range(2, 7)), outputs="t6"
    )
    assert count_steps(Reducer(has(("op:erf",))).reduce(model)) == 1
