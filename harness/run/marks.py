"""What a compiled run is to look out for, and what it was seen to reach."""

from dataclasses import dataclass, field

from ..under_test.messages import Reply

# A part of the compiler by its name, such as `aten.add` or `pass:SETTING`; or a line with the name of its file.
Mark = str | tuple[str, int]


@dataclass(frozen=True)
class Watch:
    parts: list[str] = field(default_factory=list)
    # By the name of a file: its lines, and its real path on this machine.
    lines: dict[str, list[int]] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)

    @property
    def lines_by_path(self) -> dict[str, list[int]]:
        return {self.paths[name]: numbers for name, numbers in self.lines.items()}

    def marks_in(self, reply: Reply) -> frozenset[Mark]:
        names = {path: name for name, path in self.paths.items()}
        return frozenset([*reply["parts_met"], *((names[path], line) for path, line in reply["lines_run"])])


NOTHING = Watch()
