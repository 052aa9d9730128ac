"""Which programs the sweep enumerates, and in what order."""

import itertools
from collections import Counter

import pytest
from builders import call, program

from gradsift.strategies.constructs.declared.regions.checkpoint import Checkpoint
from gradsift.strategies.constructs.registry import CONSTRUCTS, features
from gradsift.strategies.generate.swarm import EVERYTHING, Selection
from gradsift.strategies.ir.edits import tidy, with_actions
from gradsift.strategies.ir.program import Input
from gradsift.strategies.ir.steps import Call, calls, reads
from gradsift.strategies.ops import OPS
from gradsift.strategies.removal import pruned, visible
from gradsift.strategies.sweep.alphabet import PLAIN_DEPARTURES, Alphabet, Letter, alphabet_of, behaviour
from gradsift.strategies.sweep.assembly import Apply, Enclose, assembled
from gradsift.strategies.sweep.order import Order, shuffled
from gradsift.strategies.sweep.space import Space, space_of
from gradsift.strategies.tracing.validate import is_valid, trace

FULL = alphabet_of(EVERYTHING)
DEPARTURES = {departure.name: departure for departure in FULL.departures}
CHECKPOINT = next(form for form in FULL.forms if form.name.startswith("checkpoint"))
ARITY = {"neg": 1, "mul": 2, "zero_": 1}


def every(space, size):
    return [each for number in range(space.candidates(size)) if (each := space.program(size, number))]


def bodies(length, names=()):
    """Every list of steps, each on any earlier names or on new inputs: x as a first operand, and w as a second."""
    if not length:
        yield [], names
        return
    for op, first in itertools.product(ARITY, [*names, f"x{len(names) + 1}"]):
        known = tuple(dict.fromkeys([*names, first]))
        for more in [[name] for name in (*known, f"w{len(known) + 1}")] if ARITY[op] == 2 else [[]]:
            defined = tuple(dict.fromkeys([*known, *more]))
            out = f"t{len(defined) + 1}" if OPS[op].returns else None
            for rest, all_names in bodies(length - 1, (*defined, out) if out else defined):
                yield [Call(op, (first, *more), out), *rest], all_names


def brute_force(limit):
    """By size: every valid program of the tiny alphabet, whose size is read off the finished program."""
    found = {size: set() for size in range(1, limit + 1)}
    for steps, names in (body for length in range(1, limit + 1) for body in bodies(length)):
        inputs = [name for name in names if name[0] != "t"]
        plain_roles = ["activation" if name[0] == "x" else "parameter" for name in inputs]
        results, written = [s.out for s in steps if s.out], [s.args[0] for s in steps if not s.out]
        plain_output = [*results, *written, *(name for name in results if name not in reads(steps))][-1]
        apart = sum(set(s.args).isdisjoint([*reads(steps[:at]), *results]) for at, s in enumerate(steps) if at)
        if (left := limit - len(steps) - apart) < 0:
            continue
        further = [more for count in range(left + 1) for more in itertools.combinations(order_of(names), count)]
        every_role = itertools.product(["input", "parameter", "activation", "constant"], repeat=len(inputs))
        for roles, first, more, loss in itertools.product(every_role, names, further, (False, True)):
            size = limit - left + sum(map(str.__ne__, roles, plain_roles)) + (first != plain_output) + len(more) + loss
            if size <= limit:
                specs = [
                    Input(name, (3, 3), role, seed=at)
                    for at, (name, role) in enumerate(zip(inputs, roles, strict=True))
                ]
                each = program(*steps, inputs=specs, outputs=" ".join([first, *more]))
                each = with_actions(each, ["loss"] * loss)
                if pruned(each) == each and is_valid(each):
                    found[size].add(tidy(each).to_json())
    return found


def order_of(names):
    return sorted(names, key=lambda name: name[0] == "t")


def test_the_enumeration_is_that_of_brute_force_and_has_no_program_twice():
    plain = [departure for departure in PLAIN_DEPARTURES if not departure.name.startswith("cotangents")]
    space = Space(Alphabet(tuple(map(Letter, ARITY)), departures=(*plain, DEPARTURES["loss"])))
    for size, expected in brute_force(3).items():
        assert sorted(each.to_json() for each in every(space, size)) == sorted(expected) != []


def test_regions_take_every_run_of_steps_once():
    space = Space(Alphabet((Letter("neg"), Letter("sin", form=CHECKPOINT)), forms=(CHECKPOINT,)))

    def shape(steps):
        return "".join(f"[{shape(step.steps)}]" if isinstance(step, Checkpoint) else step.op[0] for step in steps)

    assert sorted(shape(each.steps) for each in every(space, 2)) == sorted(
        ["nn", "n[s]", "[s]n", "[s][s]", "[n]", "[[s]]"]
    )
    shapes = Counter(shape(each.steps) for each in every(space, 3))
    assert {"[nn]", "n[n]", "[n]n", "[[n]]", "[n[s]]"} < set(shapes) and set(shapes.values()) == {1}


def test_size_1_has_every_op_that_can_stand_alone_and_every_class_has_a_letter():
    ones = every(space_of(EVERYTHING), 1)
    assert len({each.to_json() for each in ones}) == len(ones)
    letters = {letter.op for letter in FULL.letters}
    alone = {step.op for each in ones for step in calls(each.steps)}
    assert all(behaviour(name) in map(behaviour, filter(None, letters)) for name in set(OPS) - alone)
    assert len(set(OPS) - alone) <= 11 and {"reduce_scatter", "all_to_all"} <= alone


def test_a_region_may_begin_with_a_loop_or_a_transform():
    def nested(outer, inner):
        letter = next(each for each in FULL.letters if each.form and each.form.name.startswith(inner) and each.op)
        form = next(each for each in FULL.forms if each.name.startswith(outer))
        return assembled([Apply(letter, None), Enclose(form, 1)], [])

    for pair in (("jvp", "grad"), ("scan", "scan"), ("cond", "scan"), ("jvp", "hessian")):
        assert (each := nested(*pair)) and features(each, trace(each)) >= set(pair)
    assert not nested("hessian", "hessian")


def test_ops_that_autograd_treats_differently_are_of_different_classes():
    unlike = (
        "neg square tanh mul sum_all alias select transpose expand detach itself unbind scale_ zero_ relu_ copy_ add_"
    )
    assert len({behaviour(name) for name in unlike.split()}) == len(unlike.split())
    assert behaviour("sigmoid") == behaviour("tanh") and behaviour("slice") == behaviour("select")


def test_every_construct_is_in_a_small_program():
    letters = {(letter.op, letter.place): letter for letter in FULL.letters if not letter.form}
    regions = [[Apply(letter, None)] for letter in FULL.letters if letter.form]
    scale = Apply(letters["scale", "model"], None)
    ones = [[Apply(letter, None)] for letter in (*FULL.letters, *FULL.singles)]
    twos = [[scale, Apply(letter, 1)] for letter in FULL.letters]
    twos += [[Apply(letter, None), scale._replace(first=at)] for letter in FULL.letters for at in (0, 1)]
    twos += [
        [*moves, Enclose(form, 1)]
        for moves in [*regions, [Apply(letters["by_contiguity", "model"], None)]]
        for form in FULL.forms
    ]
    seen = {name for moves in (*ones, *twos) if (each := assembled(moves, [])) for name in features(each, trace(each))}
    bases = [[Apply(letters["mul", "model"], None)], *regions, [Apply(letters["matmul", "model"], None)]]
    bases += [[Apply(letters["alias", "before"], None), scale._replace(first=1)]]
    bases += [
        [Apply(letters[op, "model"], None)] for op in ("library_op", "times_global", "nn_batchnorm1d", "masked_sum")
    ]
    for name in (name for name in DEPARTURES if name in CONSTRUCTS):
        first = [(DEPARTURES[need], 0) for need in CONSTRUCTS[name].needs if need in DEPARTURES]
        first += [(DEPARTURES["further output"], 0)] * (name == "unused_output")
        made = (assembled(moves, [*first, (DEPARTURES[name], 0)]) for moves in bases)
        seen.update(
            next((features(each, trace(each)) for each in made if each and name in features(each, trace(each))), ())
        )
    recompute = assembled([Apply(Letter("sin", form=CHECKPOINT), None)], [(DEPARTURES["outer_saved_hooks"], 0)])
    seen.update(features(recompute, trace(recompute)))
    without_a_place = {"own_op", "opinfo", "complex", "moduleinfo", "attention_pattern", "flex_attention"}
    assert {name for name in CONSTRUCTS if not name.startswith("op:")} - seen == without_a_place


def test_no_departure_has_more_places_than_are_numbered_or_one_twice():
    space = space_of(EVERYTHING)
    sample = [
        each
        for size in (1, 2, 3)
        for at in range(60)
        if (each := space.program(size, shuffled(at, space.candidates(size), 0)))
    ]
    for each, departure in itertools.product(sample, FULL.departures):
        candidates = list(departure.candidates(each))
        assert len(candidates) <= departure.places(len([*each.inputs, *visible(each.steps)])), departure.name
        changed = [candidate.to_json() for candidate in candidates if candidate != each]
        assert len(set(changed)) == len(changed), departure.name


def test_an_input_that_is_hooked_and_then_written_has_size_2():
    space = Space(Alphabet(tuple(letter for letter in FULL.letters if letter.op in ("hook_scale", "scale_"))))
    steps = call("hook_scale x1", value=3), call("scale_ x1", value=3)
    assert program(*steps, inputs=[Input("x1", (3, 3), "activation")], outputs="x1") in every(space, 2)


def test_a_selection_holds_in_every_program():
    space = space_of(Selection(focus=("op:cdist",), exclude=("write", "checkpoint")))
    sample = [each for number in range(0, space.candidates(2), 23) if (each := space.program(2, number))]
    held = [features(each, trace(each)) for each in sample]
    assert held and all("op:cdist" in each and each.isdisjoint(["write", "checkpoint"]) for each in held)


@pytest.mark.parametrize("count", [1, 2, 5, 64, 1000])
def test_the_shuffle_is_a_permutation(count):
    assert sorted(shuffled(position, count, 3) for position in range(count)) == list(range(count))


def test_a_prefix_is_a_fair_sample_and_shards_do_not_depend_on_the_seed():
    tenths = Counter(shuffled(position, 10**6, 0) // 10**5 for position in range(2000))
    assert len(tenths) == 10 and all(150 < number < 250 for number in tenths.values())
    space = Space(only(FULL, "scale", "add_", "select"))
    orders = [Order([space], 2, seed) for seed in (0, 1)]
    first, second = (
        [(each.to_json(), order.shard_of(i, 3)) for i in range(order.ends[-1]) if (each := order.program(i))]
        for order in orders
    )
    assert first != second and sorted(first) == sorted(second) and {shard for _, shard in first} == {0, 1, 2}


def only(alphabet, *ops):
    return Alphabet(tuple(letter for letter in alphabet.letters if letter.op in ops))
