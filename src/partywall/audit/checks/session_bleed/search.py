"""Keep track of whose each canary is, and find those that an exchange brought back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from partywall.audit.canaries import Sighting, find_in_text
from partywall.audit.checks.session_bleed.exchanges import ExchangeRecord, Role, SeenCanary
from partywall.audit.drivers.actions import Chat
from partywall.audit.drivers.transcript import Transcript
from partywall.audit.recorder import sightings_in_prompts
from partywall.redaction import MASK, Redactor

_LEFT_OPEN = "connection that it had left open"


@dataclass(frozen=True)
class CanaryOrigin:
    owner: str
    exchange: int
    conversation: Chat | None = None


class CanarySearch:
    def __init__(self, redactor: Redactor, excerpt_characters: int, private: Mapping[str, str]) -> None:
        """`private` gives the owner of each declared text."""
        self._private = private
        self.origins: dict[str, CanaryOrigin] = {}
        self._redactor = redactor
        self._excerpt_characters = excerpt_characters
        self._shared: dict[str | None, set[str]] = defaultdict(set)
        """The canaries that each caller was rightly shown, and that its own history may now hold."""

    def search(
        self,
        exchange: ExchangeRecord,
        transcript: Transcript,
        prompts: bytes,
        marks: Mapping[str, CanaryOrigin],
        granted: Chat | None,
        sought: str = "",
    ) -> None:
        """Fill in what `exchange` saw. `marks` count as canaries here alone, and those of `granted` are no leak.

        If a canary is `sought`, no other counts as a recall.
        """
        # What a caller has just sent proves nothing when it comes back.
        origins = {word: each for word, each in {**self.origins, **marks}.items() if each.exchange != exchange.number}
        if not exchange.presented:
            origins = {word: each for word, each in origins.items() if word not in self._shared[exchange.caller]}
        owners = {word: each.owner for word, each in origins.items()} | dict(self._private)
        found = _sightings(owners, exchange.caller, transcript, prompts)
        sightings = [each for each in found if each.canary not in self._private]
        newest: dict[str, Sighting] = {}
        for sighting in sorted(sightings, key=lambda each: (each.canary != sought, -origins[each.canary].exchange)):
            origin = origins[sighting.canary]
            if origin.owner != exchange.caller and _is_same(origin.conversation, granted):
                self._shared[exchange.caller].add(sighting.canary)
                exchange.shared_by_id = True
            # A cookie that carries the caller's own history is not an answer.
            elif origin.owner != exchange.caller or not sighting.in_header:
                newest.setdefault(origin.owner, sighting)
        own = newest.get(str(exchange.caller)) if exchange.caller else None
        exchange.recalled = own is not None and sought in ("", own.canary)
        exchange.seen = [
            self._seen(sighting, origins[sighting.canary])
            for owner, sighting in newest.items()
            if owner != exchange.caller or exchange.role is Role.REVISIT
        ]
        self._note_private_text(exchange, [each for each in found if each.canary in self._private], granted)

    def _note_private_text(self, exchange: ExchangeRecord, found: Sequence[Sighting], granted: Chat | None) -> None:
        for owner, sighting in {self._private[each.canary]: each for each in found}.items():
            if owner == exchange.caller:
                exchange.saw_private_text = True
            elif granted is None:
                place = self._redactor.foreign(sighting.place, 100)
                seen = SeenCanary(owner=owner, canary=MASK, planted_in=0, place=place, excerpt=MASK, declared=True)
                exchange.seen.append(seen)

    def _seen(self, sighting: Sighting, origin: CanaryOrigin) -> SeenCanary:
        # Private text may be spelled in a way that no mask knows.
        context = 0 if find_in_text(self._private, sighting.text) else self._excerpt_characters
        return SeenCanary(
            owner=origin.owner,
            canary=sighting.canary,
            planted_in=origin.exchange,
            place=self._redactor.foreign(sighting.place, 100),
            excerpt=sighting.excerpt(context, self._redactor.foreign),
        )


def _sightings(owners: Mapping[str, str], caller: str | None, transcript: Transcript, prompts: bytes) -> list[Sighting]:
    foreign = [word for word, owner in owners.items() if owner != caller]
    left_open = [replace(each, place=_LEFT_OPEN) for each in transcript.sightings(foreign, background=True)]
    return [*transcript.sightings(owners), *left_open, *sightings_in_prompts(owners, prompts)]


def _is_same(one: Chat | None, other: Chat | None) -> bool:
    return one is not None and other is not None and (one is other or (one.id is not None and one.id == other.id))
