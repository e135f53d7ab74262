"""Find a provider by any spelling of its name, and quote what it documents."""

import difflib
import re
import unicodedata

from partywall.catalogue import PROVIDERS, READ_IN, Provider


def _normalised(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower()


DOCUMENTED = [provider for provider in PROVIDERS.values() if provider.fact]
_BY_SPELLING = {_normalised(name): each for each in DOCUMENTED for name in (each.name, each.title, *each.aliases)}


def provider_named(name: str) -> Provider:
    """Any name is a provider. Only some have notes."""
    return _BY_SPELLING.get(_normalised(name)) or Provider(name=name, title=name)


def near_miss(name: str) -> str | None:
    """Return the known provider that `name` may be a misspelling of."""
    close = difflib.get_close_matches(_normalised(name), _BY_SPELLING, n=1, cutoff=0.75)
    return _BY_SPELLING[close[0]].name if close and not provider_named(name).fact else None


def statements(provider: Provider, question: str) -> list[str]:
    """Return what the provider documents on a question, each with its source and the date on which that was read."""
    if not provider.fact:
        return ["partywall has no notes on this provider."]
    return [
        f"{fact.says} Source: {fact.source} (read {'at second hand ' * fact.second_hand}in {READ_IN})."
        for fact in provider.fact
        if fact.question == question
    ] or [f"No statement was found in {READ_IN}."]
