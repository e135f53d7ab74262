"""Decide whether a later run could have seen a leak that an earlier run saw."""

import re
from typing import Any

from partywall.audit.check import settings_digest
from partywall.audit.checks.session_bleed.settings import BleedSettings
from partywall.audit.checks.session_bleed.verdicts import LATER
from partywall.config.app import App
from partywall.runs.records import Observation, has_same_settings

# The values in which a framework's flows hold what was chosen.
_CHOICES = ("agent", "assistant", "box", "model", "page", "profile")
_OTHER_STEPS = {"history": ("read",), "overlap": ("read",), "given-ids": ("read", "resume"), LATER: ("read", "resume")}
"""The steps beside a message through which each variant may have leaked."""


def coverage(app: App | None, settings: BleedSettings) -> dict[str, Any]:
    """Return what a case keeps for `is_as_thorough`."""
    return {
        "digest_without_scenarios": settings_digest(settings, without="scenarios"),
        "routes": _routes(app) if app else {},
    }


def is_as_thorough(new: Observation, old: Observation, variant: str | None) -> bool:
    now, before = new.get("settings", {}), old.get("settings", {})
    # The wait may come from a variable, which no digest of the settings covers.
    if variant in ("memory", LATER) and now.get("memory_wait", 0) < before.get("memory_wait", 0):
        return False
    for step in ("message", *_OTHER_STEPS.get(variant or "", ())):
        if not set(before.get("routes", {}).get(step, ())) <= set(now.get("routes", {}).get(step, ())):
            return False
    digests = {
        each.get("settings", {}).get("digest_without_scenarios", each.get("settings_digest")) for each in (new, old)
    }
    return has_same_settings(new, old) or (variant in now.get("scenarios", ()) and len(digests) == 1)


def _routes(app: App) -> dict[str, list[str]]:
    """Name each route without the app's own address, so that it is the same route after the app has moved."""
    address = re.compile(re.escape(app.url.partition("?")[0].rstrip("/")) + r"/?|\w+://[^/\s]+")

    def labels(*steps: str) -> list[str]:
        return sorted({address.sub("", request.label_in(step), count=1) for step, request in app.requests(*steps)})

    chosen = [f"{name} {app.values[name]}" for name in _CHOICES if app.values.get(name)]
    return {"message": labels("send", "answer") + chosen, "read": labels("read"), "resume": labels("resume")}
