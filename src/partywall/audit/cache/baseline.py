"""What fresh prompts look like, which is what a hit is judged against."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from partywall.audit.cache.trials import Reading

_RECENT = 15
SMALLEST_HIT_TOKENS = 32
_SMALLEST_GAIN_SECONDS = 0.0005
_SMALLEST_CLEAR_GAIN_SECONDS = 0.003
_CLEARLY_QUICK = 0.7


@dataclass(frozen=True)
class Baseline:
    """One caller's cold readings for prompts of one shape, whose random text is `tokens` long."""

    tokens: int
    readings: tuple[Reading, ...] = ()
    least_share: float = 0.1
    """The counters show a hit if they say that this share of the text was reused."""

    def with_reading(self, reading: Reading) -> "Baseline":
        return replace(self, readings=(*self.readings, reading))

    def reused_tokens(self, reading: Reading) -> int:
        """Returns how much more of the prompt the counters say was reused than for any ordinary fresh one."""
        if not self.readings:
            return 0
        most_cached, least = self._extremes
        # These vary with how the text happens to be tokenised, so only a large drop counts.
        drops = [
            usual - count
            for usual, count in zip(least, _charged(reading), strict=True)
            if usual is not None and count is not None and usual - count >= self.tokens / 4
        ]
        return max(0, (reading.cached or 0) - most_cached, *drops)

    def shows_hit(self, reading: Reading) -> bool:
        # The bounds ask this of every trial after each new one, and few replies differ in their counts.
        counts = (reading.cached, reading.input, reading.computed, reading.written)
        if (hit := self._calls.get(counts)) is None:
            hit = self.reused_tokens(reading) >= max(SMALLEST_HIT_TOKENS, self.tokens * self.least_share)
            self._calls[counts] = hit
        return hit

    def shows_credible_hit(self, reading: Reading) -> bool:
        """Counters that show hits on fresh prompts too prove nothing."""
        return not self.false_hits and self.shows_hit(reading)

    def covers_text(self, reading: Reading) -> bool:
        return self.reused_tokens(reading) >= self.tokens / 2

    def is_unreported(self, reading: Reading) -> bool:
        """A reply that lacks the counters which fresh prompts get is no miss. Some servers merely leave out a zero."""
        if reading.cached is not None or reading.computed is not None:
            return False
        return self._reports_misses or (reading.input is None and any(r.input is not None for r in self.readings))

    @cached_property
    def always_reported(self) -> bool:
        return not any(map(self.is_unreported, self.readings))

    @cached_property
    def _reports_misses(self) -> bool:
        stated = [r.cached == 0 or r.computed is not None for r in self.readings]
        return any(stated) or (bool(stated) and all(r.cached is not None for r in self.readings))

    @cached_property
    def false_hits(self) -> int:
        """The number of fresh prompts that the counters claimed as hits."""
        return sum(map(self.shows_hit, self.readings))

    def is_quick(self, reading: Reading, fraction: float = 0.9) -> bool:
        """Says whether a clock shows under `fraction` of a quick fresh prompt's time. That is only a hint."""
        for clock, seconds in reading.seconds.items():
            if times := sorted(self.recent_times(clock)):
                quick = times[len(times) // 4]
                if seconds < min(quick * fraction, quick - _SMALLEST_GAIN_SECONDS):
                    return True
        return False

    def is_clearly_quick(self, reading: Reading, clock: str) -> bool:
        """Says whether the reply stands clear of every recent fresh prompt on that clock."""
        quickest = min(self.recent_times(clock), default=0.0)
        limit = min(quickest * _CLEARLY_QUICK, quickest - _SMALLEST_CLEAR_GAIN_SECONDS)
        return reading.seconds.get(clock, quickest) < limit

    def recent_times(self, clock: str) -> list[float]:
        return [reading.seconds[clock] for reading in self.readings[-_RECENT:] if clock in reading.seconds]

    @cached_property
    def _calls(self) -> dict[tuple[int | None, ...], bool]:
        return {}

    @cached_property
    def _extremes(self) -> tuple[int, list[int | None]]:
        """A chat template or a tenant marker makes counters vary. A claim on half the random text is no such thing."""

        def ordinary(counts: Iterable[int | None]) -> list[int]:
            known = [count for count in counts if count is not None]
            middle = median(known) if known else 0
            return [count for count in known if abs(count - middle) < self.tokens / 2] or known

        charged = zip(*map(_charged, self.readings), strict=True)
        most_cached = max(ordinary(reading.cached or 0 for reading in self.readings))
        return most_cached, [min(ordinary(counts), default=None) for counts in charged]


def _charged(reading: Reading) -> tuple[int | None, ...]:
    """Returns the counts that a hit may lower. Some servers leave reused tokens out of the prompt's length."""
    return reading.input, reading.computed, reading.written
