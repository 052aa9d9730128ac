"""Applying and undoing cures, on functions of this module."""

import sys

import pytest

from gradsift.harness.under_test.cures import applying

TABLE = {"double": lambda x: 2 * x}
PREAMBLE = f"import sys\nhere = sys.modules[{__name__!r}]\n"


def plain(x, offset=1):
    doubled = x * 2
    return doubled + offset


def make_closure(factor):
    def closure(x):
        return x * factor + 0

    return closure


CLOSURE = make_closure(3)


class Base:
    def size(self):
        return 1


class Derived(Base):
    def size(self):
        return super().size() + 10

    @staticmethod
    def static(x):
        return x

    @property
    def name(self):
        return "old"


def results():
    derived = Derived()
    extra = getattr(sys.modules[__name__], "EXTRA", None)
    return [plain(1), CLOSURE(1), derived.size(), derived.static(1), derived.name, TABLE["double"](1), extra]


def cured(**sources):
    with applying({name: PREAMBLE + source for name, source in sources.items()}) as misfits:
        return results(), misfits


@pytest.mark.parametrize(
    ("source", "position", "result"),
    [
        ('edit(here.plain, "x * 2", "x * 5")', 0, 6),
        ('edit(here.CLOSURE, "+ 0", "+ 4")', 1, 7),
        ('edit(here.Derived.size, "+ 10", "+ 20")', 2, 21),
        ('wrap(here.Derived, "static")(lambda original, x: original(x) + 1)', 3, 2),
        ('edit(here.Derived.name, "old", "new")', 4, "new"),
        ('wrap(here.TABLE, "double")(lambda original, x: -original(x))', 5, -2),
        ('patch(here, "EXTRA", 9)', 6, 9),
    ],
)
def test_a_cure_changes_one_thing_and_is_undone(source, position, result):
    before = results()
    assert cured(only=source) == ([*before[:position], result, *before[position + 1 :]], {})
    assert results() == before


def test_cures_of_one_function_add_up():
    first, second = 'edit(here.plain, "x * 2", "x * 5")', 'edit(here.plain, "+ offset", "- offset")'
    third = 'wrap(here, "plain")(lambda original, x: 10 * original(x))'
    assert cured(first=first, second=second, third=third)[0][0] == 40


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ('edit(here.plain, "x * 3", "x")', "plain has 'x * 3' 0 times"),
        ('edit(here.plain, "doubled", "x")', "plain has 'doubled' 2 times"),
        ('edit(here.plain, "x * 2", "x *")', "SyntaxError"),
        ('patch(here, "EXTRA", 9)\nwrap(here, "gone")', "AttributeError"),
        ("sys.exit(0)", "SystemExit"),
        ('edit(here.plain, "x * 2", "x * 7")', "clashes with another cure"),
    ],
)
def test_a_cure_that_does_not_fit_is_left_out_whole(source, why):
    fitting = 'edit(here.plain, "x * 2", "x * 5")'
    found, misfits = cured(fitting=fitting, other=source)
    assert found == cured(fitting=fitting)[0] and list(misfits) == ["other"] and why in misfits["other"]
