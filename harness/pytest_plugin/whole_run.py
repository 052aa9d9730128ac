"""Adds up what every test and xdist worker checked, prints that, and fails a run that checked too little."""

import json
from typing import Any

import pytest

# The names of the properties that carry these from a worker.
FINDING, TALLIES, EXERCISED = "gradsift finding", "gradsift programs", "gradsift exercised"


class WholeRun:
    def __init__(self) -> None:
        self._findings: set[str] = set()
        self._tallies: list[Any] = []
        # They choose their constructs, as a focus does.
        self._has_own_properties = False
        self._counts: list[str] = []
        self._doubts: list[str] = []
        self._exercised: dict[str, int] = {}
        self._covered: dict[str, Any] = {}
        self._programs: list[Any] = []

    def expect(self, names: list[str], covered: dict[str, Any]) -> None:
        """What the options name, and the lines to cover. They are reported even if no test comes near them."""
        self._exercised, self._covered = dict.fromkeys(names, 0), covered

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Each phase's report repeats the properties of the one before.
        if report.when == "teardown":
            self._findings |= {str(value) for name, value in report.user_properties if name == FINDING}
            tallies = [json.loads(str(value)) for name, value in report.user_properties if name == TALLIES]
            self._tallies += tallies
            self._programs += [json.loads(str(value)) for name, value in report.user_properties if name == EXERCISED]
            self._has_own_properties |= bool(tallies) and "live" not in report.keywords

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._tallies or self._exercised):
            return
        from ..store import exercised, tally

        total = tally.total(self._tallies)
        for names, lines in self._programs:
            exercised.add(self._exercised, self._covered, names, lines)
        self._counts = [*tally.described(total), *exercised.described(self._exercised, self._covered)]
        if session.exitstatus != pytest.ExitCode.OK:
            return
        # With none, the tests only asked for the fixture.
        if any(counts["programs"] for counts in total.values()):
            focused = self._has_own_properties or bool(session.config.option.gradsift_focus or self._covered)
            self._doubts = list(tally.shortfalls(total, focused))
            if not self._doubts and not any(counts["checked"] for counts in total.values()):
                self._doubts = ["nothing was checked"]
        self._doubts += exercised.shortfalls(self._exercised, self._covered)
        if self._doubts:
            session.exitstatus = 2

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._findings:
            terminalreporter.section("gradsift findings")
            terminalreporter.write_line("\n".join(sorted(self._findings)))
        if self._counts:
            terminalreporter.section("gradsift programs")
            terminalreporter.write_line("\n".join(self._counts))
        for doubt in self._doubts:
            terminalreporter.write_line(f"FAILED gradsift: {doubt}", red=True, bold=True)
