"""Comments that suppress a finding: `# partywall: ignore[rule-id] the reason`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from partywall.config.model import did_you_mean
from partywall.scan import ir
from partywall.scan.language import Language
from partywall.scan.rules import RULES
from partywall.scan.sources import Site, Source

_MARKER = re.compile(r"(?:#|//|/\*)\s*partywall\s*:\s*ignore\b", re.IGNORECASE)
_FORM = re.compile(r"\s*\[([^\]]*)\][\s:\-\u2013\u2014]*(.*)")
_EXAMPLE = "Write `# partywall: ignore[rule-id] the reason`."


class Suppression(NamedTuple):
    line: int
    stands_alone: bool
    rules: tuple[str, ...]
    reason: str

    @property
    def mistake(self) -> str | None:
        known = [rule.id for rule in RULES]
        if not self.rules:
            return f"It names no rule. {_EXAMPLE}"
        for rule in self.rules:
            if rule not in known:
                return f"There is no rule named {rule}. {did_you_mean(rule, known)}"
        return None if self.reason else f"It gives no reason. {_EXAMPLE}"

    def covers(self, site: Site, rule: str) -> bool:
        """It applies on any line of the expression that makes the object, or alone on the line above."""
        if self.mistake or rule not in self.rules:
            return False
        is_long = isinstance(site.node, ir.Function | ir.Class | ir.Import | ir.Extend)
        last = site.line if is_long else site.node.span.end_lineno or site.line
        return site.line - self.stands_alone <= self.line <= last


def suppressions_in(source: Source, language: Language) -> Iterator[Suppression]:
    for line, stands_alone, text in language.comments(source) if "partywall" in source.text.lower() else ():
        if marker := _MARKER.search(text):
            rest = _FORM.match(text.removesuffix("*/"), marker.end())
            rules = tuple(rest[1].replace(",", " ").split()) if rest else ()
            yield Suppression(line, stands_alone, rules, rest[2].strip() if rest else "")
