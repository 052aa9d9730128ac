"""What a run is asked to aim at, which lines can run, and what counts as having exercised them."""

import textwrap

import pytest
from builders import refused

from gradsift.harness.aim.changes import changed_lines, changes, line_for
from gradsift.harness.aim.hints import constructs_near
from gradsift.harness.aim.request import make_request, op_named
from gradsift.harness.store import exercised
from gradsift.harness.store.exercised import Lines
from gradsift.harness.under_test.source_lines import functions_in

SOURCE = b'''\
import functools

TABLE = [n * n for n in range(3)]
double = lambda x: 2 * x


@functools.cache
def outer(
    x,
):
    """Says something."""
    if x:
        x += 1
        x *= 2
    # Why.
    return x


class Holder:
    size = 1

    def method(self):
        yield self
'''


def test_only_what_a_call_can_run_is_a_line_to_cover():
    functions, at_import = functions_in(SOURCE, "file.py")
    lines = {function["name"]: function["lines"] for function in functions}
    assert lines == {"<lambda>": [4], "outer": [12, 13, 14, 16], "Holder.method": [23]}
    assert {1, 3, 7, 8, 19, 20, 22} == set(at_import)


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (b"x += 1", b"x -= 1", [13]),
        (b"# Why.", b"# Because.\n", []),
        (b"Says something.", b"Says\n    more.", []),
        (b"        x *= 2", b"    x *= 2", [14]),
        # The line after it is outside the branch, and would run without it.
        (b"        x *= 2\n", b"", [13]),
        (b"        x += 1\n", b"", [13]),
        (b"\n    def method(self):\n        yield self\n", b"", []),
    ],
)
def test_changed_lines_are_those_whose_code_differs(old, new, lines):
    assert changed_lines(SOURCE, SOURCE.replace(old, new)) == lines


def test_a_changed_line_without_code_stands_for_one_in_its_own_branch():
    texts = {1: "def f(", 4: "    )", 6: "    else:  # Why.", 8: "    if (", 9: "        x"}
    assert [line_for(number, text, [3, 5, 7, 9]) for number, text in texts.items()] == [3, 3, 7, 9, 9]


def test_a_new_file_has_changed_throughout(tmp_path):
    for path, text in {"old/same.py": "a = 1", "new/same.py": "a = 1", "new/sub/added.py": "b = 1\n\nc = 2"}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert dict(changes(tmp_path / "old", tmp_path / "new")) == {"sub/added.py": [1, 3]}


def test_ops_are_taken_as_reports_spell_them():
    for name in ("aten.add.Tensor", "torch.ops.aten.add.Tensor", "aten::add.Tensor", "decomposition:aten.add.Tensor"):
        assert op_named(name) == "aten.add.Tensor"
    assert [op_named(name) for name in ("lowerings:cos", "prims.iota", "op:cos")] == ["aten.cos", "prims.iota", None]


def test_a_file_is_named_the_same_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").touch()
    given = ["mine.py:3", "./torch/_inductor/ir.py", "_inductor/ir.py", "changed"]
    cover = make_request([], given, has_baseline=True).cover
    assert cover == (f"{tmp_path}/mine.py:3-3", "torch/_inductor/ir.py", "changed")
    assert make_request([], cover, has_baseline=True).cover == cover


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["fuzz", "--cover=a.py:9-3"], "FILE:FIRST-LAST"),
        (["fuzz", "--cover=a.py:main"], "FILE:FIRST-LAST"),
        (["fuzz", "--cover=changed"], "needs --baseline"),
        (["fuzz", "--focus=aten."], "aten.NAME or aten.NAME.OVERLOAD"),
        (["fuzz", "--exclude=aten.add"], "only --focus of fuzz or pytest"),
        (["generate", "--focus=aten.add"], "only --focus of fuzz or pytest"),
        (["sweep", "--focus=aten.add"], "use gradsift fuzz"),
    ],
)
def test_a_bad_request_is_one_line_and_exit_2(gradsift_here, args, cause):
    refused(gradsift_here(*args), cause)


def test_the_conditions_around_a_line_suggest_constructs():
    source = textwrap.dedent("""\
        def choose(graph):
            if is_subclass(graph):
                graph.unwrap()
            if (
                config.activation_memory_budget < 1
            ):
                return graph
        """).split("\n")
    (function,), _ = functions_in("\n".join(source).encode(), "file.py")
    near = constructs_near("file.py", function, source, [7])
    assert near[0].startswith("memory_budget") and "two_tensor" not in near
    assert "two_tensor" in constructs_near("file.py", function, source, [3])


def test_a_line_that_any_shard_ran_has_run():
    shards = [{"a.py": Lines([3], [4, 7, 9])}, {"a.py": Lines([9], [3, 4, 7]), "b.py": Lines([], [1])}]
    total = exercised.joined(shards)
    assert total == {"a.py": Lines([3, 9], [4, 7]), "b.py": Lines([], [1])}
    assert not list(exercised.shortfalls({}, total)) and list(exercised.shortfalls({}, {"b.py": total["b.py"]}))
    assert list(exercised.described({}, total))[1:3] == ["  ran: 3, 9", "  not reached: 4-7"]
