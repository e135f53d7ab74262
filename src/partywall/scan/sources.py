"""A file of code, and a site in it. Nothing in it is ever run."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from partywall.scan import ir

# Code that reads the terminal has one user.
TERMINAL_INPUT = re.compile(r"(?<![\w.])input\(")


class UnreadableError(Exception):
    """Its message completes the sentence "The file ..."."""


@dataclass(eq=False)
class Source:
    path: Path
    text: str
    cells: tuple[tuple[int, int], ...] = ()
    """For a notebook: the cell of each line of `text`, and its line in the notebook's JSON."""
    is_test: bool = False
    """Tests build small apps that serve nobody, so no entry point is looked for in them."""

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def reads_the_terminal(self) -> bool:
        return "input(" in self.text and bool(TERMINAL_INPUT.search(self.text))

    @cached_property
    def has_one_user(self) -> bool:
        """Whether it runs in a browser or a terminal, where what looks like a handler serves nobody else."""
        return False

    @property
    def is_for_a_server(self) -> bool:
        """Whether its text shows that it is a part of a server, though it may hold no entry point."""
        return self.polls_for_messages

    @cached_property
    def polls_for_messages(self) -> bool:
        """Whether it asks Telegram for new messages in a loop of its own."""
        return "getUpdates" in self.text and "api.telegram.org" in self.text

    def line_in_file(self, line: int) -> int:
        return self.cells[line - 1][1] if self.cells else line


class Site(NamedTuple):
    source: Source
    node: ir.Node

    @property
    def line(self) -> int:
        return self.node.span.lineno

    @property
    def position(self) -> tuple[str, int, int]:
        """Sorts sites in the same way in every run."""
        return self.source.path.as_posix(), self.line, self.node.span.col_offset

    @property
    def text(self) -> str:
        return "\n".join(self.source.lines[self.line - 1 : self.node.span.end_lineno])


def over_the_limit(limit: int) -> str:
    return f"is over the limit of {limit:,} bytes (scan.max_file_bytes)"


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableError("is a broken link, or not a regular file")
        if path.stat().st_size > limit:
            raise UnreadableError(over_the_limit(limit))
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"cannot be read: {error.strerror}") from None
