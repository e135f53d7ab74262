"""What a prompt file shows without a request. No text of it is ever in the result. Pure."""

import os.path
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from partywall.audit.checks.prompt_exposure.credentials import suspects
from partywall.audit.checks.prompt_exposure.prompts import Family, PromptText
from partywall.audit.checks.prompt_exposure.settings import ExposureSettings
from partywall.catalogue import PROVIDERS, provider_at
from partywall.config.target import Target
from partywall.phrases import counted

_MOST_LISTED = 5
_CREDENTIAL_REMEDY = "Move the credential out of the prompt, and replace it: a model can be talked into repeating it."

LengthClass = Literal["under", "near", "over", "unknown"]


@dataclass(frozen=True)
class Threshold:
    """The shortest prefix that a backend caches, as a range of tokens."""

    lowest: int
    highest: int
    backend: str | None = None

    def classify(self, text: str) -> LengthClass:
        """Without the backend's tokeniser, a length is known only roughly."""
        tokens = estimate_tokens(text)
        return "under" if tokens * 1.5 < self.lowest else "over" if tokens / 1.5 >= self.highest else "near"


def estimate_tokens(text: str) -> int:
    return max(1, round(len(text.encode(errors="replace")) / 4))


def threshold_for(target: Target | None, settings: ExposureSettings) -> Threshold | None:
    if settings.min_cached_tokens:
        return Threshold(settings.min_cached_tokens, settings.min_cached_tokens)
    provider = PROVIDERS[settings.backend] if settings.backend else target and provider_at(target.url, target.api)
    return Threshold(*provider.min_cached_tokens, provider.name) if provider and provider.min_cached_tokens else None


def analyse(family: Family, everyone: Sequence[Family], threshold: Threshold | None) -> dict[str, Any]:
    prompt = family.prompt
    others = [other.prompt for other in everyone if other.prompt.name != prompt.name]
    shared = [_shared(prompt, other, threshold) for other in others]
    return {
        "file": prompt.name,
        "characters": len(prompt.text),
        "estimated_tokens": estimate_tokens(prompt.text),
        "threshold": _length_class(prompt.text, threshold),
        "threshold_tokens": [threshold.lowest, threshold.highest] if threshold else None,
        "backend": threshold.backend if threshold else None,
        "longest_shared_prefix": max(shared, key=lambda each: each["characters"], default=None),
        "variants": [_shared(prompt, variant, threshold) for variant in family.variants],
        "credentials": [found for member in family.members for found in _credentials(member)],
    }


def describe(analysis: dict[str, Any]) -> str:
    sentences = [
        f"{analysis['file']} is about {counted(analysis['estimated_tokens'], 'token')}{_threshold_words(analysis)}."
    ]
    if (shared := analysis["longest_shared_prefix"]) and shared["characters"]:
        cached = ", enough to be cached" if shared["threshold"] == "over" else ""
        sentences.append(
            f"It shares its first {counted(shared['characters'], 'character')} with {shared['file']}{cached}."
        )
    elif shared:
        sentences.append("It shares no prefix with the other prompts.")
    places = [f"{each['kind']} ({each['file']}, line {each['line']})" for each in analysis["credentials"]]
    more = f", and {len(places) - _MOST_LISTED:,} more" if len(places) > _MOST_LISTED else ""
    held = f"It seems to hold {', '.join(places[:_MOST_LISTED])}{more}."
    return " ".join([*sentences, held if places else "It seems to hold no credential."])


def remedy(analysis: dict[str, Any]) -> str | None:
    return _CREDENTIAL_REMEDY if analysis["credentials"] else None


def _threshold_words(analysis: dict[str, Any]) -> str:
    if analysis["threshold"] == "unknown":
        return "; the caching threshold is unknown, as no backend is named"
    tokens = " to ".join(f"{figure:,}" for figure in dict.fromkeys(analysis["threshold_tokens"]))
    whose = f"{analysis['backend']}'s" if analysis["backend"] else "the"
    return f", {analysis['threshold']} {whose} caching threshold of {tokens}"


def _length_class(text: str, threshold: Threshold | None) -> LengthClass:
    return threshold.classify(text) if threshold else "unknown"


def _shared(prompt: PromptText, other: PromptText, threshold: Threshold | None) -> dict[str, Any]:
    prefix = os.path.commonprefix([prompt.text, other.text])  # noqa: RUF071 - these are texts, not paths
    return {
        "file": other.name,
        "characters": len(prefix),
        "estimated_tokens": estimate_tokens(prefix) if prefix else 0,
        "threshold": _length_class(prefix, threshold) if prefix else "under",
    }


def _credentials(prompt: PromptText) -> list[dict[str, Any]]:
    found, line, position = [], prompt.first_line, 0
    for suspect in suspects(prompt.text):
        line, position = line + prompt.text.count("\n", position, suspect.start), suspect.start
        found.append({"file": prompt.name, "line": line, "kind": suspect.kind})
    return found
