"""A finding for each direction between tenants. Pure."""

import math
from dataclasses import asdict
from typing import Any

from partywall.audit.cache import wording
from partywall.audit.cache.bounds import LeakBound, leak_bounds
from partywall.audit.cache.direction import Direction
from partywall.audit.cache.evidence import Evidence
from partywall.audit.cache.trials import CLOCKS, COUNTER, GUESSED, MEASURED, NOTE, PAIR, SECRET, TIMING, Pair, Setup
from partywall.findings import Finding, Verdict
from partywall.phrases import counted, percent_up, rounded_up
from partywall.runs.records import CaseRecord
from partywall.stats.bounds import CONFIDENCE
from partywall.stats.savings import SavingRatio

TRIALS_WITHOUT_A_CONTROL = 20
_CHANNEL_NAMES = {COUNTER: "counters", TIMING: "timing"}


def recorded_pairs(record: CaseRecord) -> dict[Pair, str]:
    """Returns each direction that was tested, with the names of the values that it borrowed."""
    return {
        Pair(each["owner"], each["observer"], each["borrowed"]): ", ".join(each["fields"])
        for each in record.of_kind(PAIR)
    }


class Verdicts:
    def __init__(self, record: CaseRecord, evidence: Evidence) -> None:
        self._record = record
        self._evidence = evidence
        self._settings = record.settings
        self._limits = {COUNTER: self._settings["counter_bound"], TIMING: self._settings["timing_bound"]}
        self._bounds = {d.pair: bound for bound in leak_bounds(evidence, record.tenants) for d in bound.directions}
        self._fields = recorded_pairs(record)

    def findings(self) -> list[Finding]:
        tenants = self._record.tenants
        pairs = (pair for pair in self._evidence.directions if not pair.borrowed)
        return [self._finding(pair) for pair in pairs if tenants[pair.owner] != tenants[pair.observer]]

    def _finding(self, pair: Pair) -> Finding:
        """The observer may send what it likes, so a guessed value's verdict is the pair's."""
        ways = [way for way in (pair, pair._replace(borrowed=GUESSED)) if way in self._evidence.directions]
        for way in ways:
            if channel := self._evidence.directions[way].proof:
                return self._leak(self._evidence.directions[way], channel)
        if self._nothing_caches() and not self._settings["expects_hits"]:
            return self._no_signal(pair, [self._bounds[way] for way in ways])
        for way in ways:
            if obstacle := self._obstacle(self._bounds[way]):
                return self._make(way, Verdict.INCONCLUSIVE, obstacle[0], remedy=obstacle[1])
        return self._isolated(pair)

    def _leak(self, direction: Direction, channel: str) -> Finding:
        owner, observer, borrowed = pair = direction.pair
        setup = direction.strongest_setup
        summary = wording.what_leaked(self._evidence, direction, channel)
        if setup.wait_ms:
            summary += f" Each probe came {setup.wait_ms / 1000:g} s after the text."
        if borrowed:
            summary += (
                f" {observer} used its own key with {owner}'s value for {self._fields[pair]}, which is guessable."
            )
        statistical = direction.p_value <= direction.alpha
        p_value = direction.p_value * len(self._evidence.directions) if statistical else None
        if p_value is not None:
            summary += f" The chance of such evidence without a leak is under {rounded_up(p_value)}."
        what = "whole request" if setup.identical else "prompt prefix"
        meaning = f"{observer} can confirm that {owner} recently sent a given {what}."
        if not setup.identical:
            meaning += " Repeated guesses can extend that piece by piece."
        return self._make(
            pair,
            Verdict.LEAK,
            summary,
            meaning=meaning,
            remedy=wording.GUESSABLE_REMEDY if borrowed else wording.LEAK_REMEDY,
            p_value=p_value,
            figures={"channel": channel, "setup": asdict(setup)} | self._medians(direction, setup),
        )

    def _obstacle(self, bound: LeakBound) -> tuple[str, str] | None:
        """Says why the direction cannot be called isolated, and what to change."""
        if bound.without_control:
            name = bound.without_control[0]
            tried = [setup for setup, control in self._evidence.callers[name].controls.items() if control.repeats]
            longest, most = (max((getattr(s, key) for s in tried), default=0) for key in ("tokens", "primings"))
            return (
                f"The control failed: {name} saw no reliable hit when it repeated its own text, with up to "
                f"{longest:,} tokens and up to {counted(most, 'priming')}. A leak would not show either.",
                wording.NO_CONTROL_REMEDY,
            )
        more = "Raise max_trials under [check.prefix-cache], or run when the server is quieter."
        if any(direction.failures_follow_priming for direction in bound.directions):
            problem = "Probes failed, or came without counters, more often when they were primed, which may hide hits."
            return problem, "Check the server's log."
        if bound.doubts:
            return f"{bound.trials:,} trials showed signs of a leak, but too few to prove one.", more
        if bound.channels == [COUNTER] and self._counters_hide_hits():
            problem = "Timing showed a leak elsewhere that the counters hid, and is too faint here to rule one out."
            return problem, "Fix that leak, then run again."
        if (savings := self._savings(bound)) and savings.leans_to_a_leak:
            problem = (
                f"The counters showed no leak, but over {bound.trials:,} trials the observer's mean saving of time on "
                f"the owner's text was {savings.share:.0%} of that on its own."
            )
            return problem, more
        for channel in bound.unmet(self._limits):
            if bound.rate(channel, controlled_only=False) <= self._limits[channel] or self._control_lapsed(bound):
                problem = "The owner stopped seeing its own hits during the run, so later misses prove nothing."
                return problem, "Check whether the cache is being flushed or is under pressure, then run again."
            return (
                f"After {bound.trials:,} trials, {_CHANNEL_NAMES[channel]} could only bound the cross-tenant hit rate "
                f"under {bound.rate(channel):.0%}, where {self._limits[channel]:.0%} is needed.",
                more,
            )
        if bound.trials < self._settings["min_trials"]:
            return f"Only {bound.trials:,} of the {self._settings['min_trials']:,} trials asked for were run.", more
        return None

    def _savings(self, bound: LeakBound) -> SavingRatio | None:
        """Savings matter where timing gives no bound. Runs of release 0.1 did not collect the trials for them."""
        collected = any("compares_savings" in note for note in self._record.of_kind(NOTE))
        return bound.savings if collected and bound.channels == [COUNTER] else None

    def _counters_hide_hits(self) -> bool:
        return any(
            direction.proof in CLOCKS
            and self._evidence.callers[pair.observer].counter_setups
            and not direction.counter_hits(direction.scored)
            for pair, direction in self._evidence.directions.items()
        )

    def _control_lapsed(self, bound: LeakBound) -> bool:
        owners = (self._evidence.callers[direction.pair.owner] for direction in bound.directions)
        controls = [owner.controls[setup] for owner in owners for setup in owner.counter_setups + owner.timing_setups]
        return any(len(c.repeats) > 3 and not c.hit_within(3) for c in controls)

    def _isolated(self, pair: Pair) -> Finding:
        owner, observer, _ = pair
        bound = self._bounds[pair]
        rates = {channel: bound.rate(channel) for channel in bound.channels}
        stated = " and ".join(f"{percent_up(rate)} by {_CHANNEL_NAMES[name]}" for name, rate in rates.items())
        summary = (
            f"{owner} hit its own cached text, and {observer} showed no sign of it in {bound.trials:,} trials. "
            f"With 95% confidence the cross-tenant hit rate is under {stated}."
        )
        for channel in self._limits.keys() - rates.keys():
            summary += f" Its own hits did not show clearly in {_CHANNEL_NAMES[channel]}, so that gives no bound."
        figures: dict[str, Any] = {"hit_rate_under": rates, "confidence": CONFIDENCE}
        if (savings := self._savings(bound)) and savings.share_under < 1:
            summary += (
                f" On average, {observer} saved under {savings.share_under:.0%} of the time that its own hits save."
            )
            figures["saving_under"] = savings.share_under
        if COUNTER in rates and any(direction.returns for direction in bound.directions):
            figures["first_request_hit_rate_under"] = rate = bound.rate_of_first_requests
            summary += f" For first requests alone, the counters' bound is {percent_up(rate)}."
        if len(bound.directions) > 1:
            summary += " Identities that share a cache are pooled in that bound."
        meaning = f"{observer} cannot tell from the prompt cache what {owner} sent, within that bound."
        remedy = None
        secret = self._evidence.directions.get(pair._replace(borrowed=SECRET))
        rests_on_value = bool(secret and (secret.proof or secret.suspect_setup))
        if secret and rests_on_value:
            meaning += f" That rests on {self._fields[secret.pair]}: with {owner}'s value, {observer}'s key hit."
            remedy = "The value must stay secret, or be set by a trusted server such as `partywall gateway`."
        figures["rests_on_secret_value"] = rests_on_value
        return self._make(pair, Verdict.ISOLATED, summary, meaning=meaning, remedy=remedy, figures=figures)

    def _no_signal(self, pair: Pair, tried: list[LeakBound]) -> Finding:
        trials = min(bound.trials for bound in tried)
        if trials < TRIALS_WITHOUT_A_CONTROL or any(bound.doubts for bound in tried):
            problem = "Nobody hit their own text, but the trials between tenants did not come out clean."
            return self._make(pair, Verdict.INCONCLUSIVE, problem, remedy="Run it again.")
        why = "across these routes" if self._settings["across_routes"] else "as expected with caching declared off"
        summary = f"Nobody hit even their own text, {why}, and {pair.observer} saw nothing in {trials:,} trials."
        meaning = "No cache showed. Without a hit to compare with, this is no proof of isolation."
        return self._make(pair, Verdict.NO_SIGNAL, summary, meaning=meaning)

    def _nothing_caches(self) -> bool:
        return not any(caller.sees_itself for caller in self._evidence.callers.values())

    def _make(self, pair: Pair, verdict: Verdict, summary: str, figures: Any = None, **fields: Any) -> Finding:
        direction = self._evidence.directions[pair]
        bound = self._bounds.get(pair) or LeakBound(self._evidence, (direction,))
        threshold = self._threshold(pair.owner)
        if verdict is Verdict.LEAK and not threshold:
            # A leak needs no control, so the run may have ended before one was established.
            hits = [Setup(**note["first_hit"]) for note in self._record.of_kind(NOTE) if "first_hit" in note]
            threshold = hits[-1] if hits else None
        evidence = (figures or {}) | ({"threshold": asdict(threshold)} if threshold else {})
        evidence |= {"borrowed": pair.borrowed} if pair.borrowed else {}
        evidence |= {"retried_probes": direction.retried.total(), "log_evidence": _trace(direction)}
        for measured in self._record.of_kind(MEASURED):
            evidence |= measured["figures"]
        return self._record.finding(
            verdict,
            summary,
            owner=pair.owner,
            observer=pair.observer,
            samples=bound.trials,
            covers=wording.coverage(bound.directions, self._notes(pair, threshold)),
            evidence=evidence,
            **fields,
        )

    def _threshold(self, name: str) -> Setup | None:
        caller = self._evidence.callers[name]
        return min(caller.counter_setups + caller.timing_setups, key=lambda s: (s.tokens, s.primings), default=None)

    def _notes(self, pair: Pair, threshold: Setup | None) -> list[str]:
        owner, observer, _ = pair
        notes = [f"{owner}'s own hits began at {wording.describe(threshold)}."] if threshold else []
        if threshold and not self._settings["expects_hits"] and not self._settings["across_routes"]:
            notes.append("Caching is declared off, but it is on.")
        keys = {identity["name"]: identity.get("key_number") for identity in self._record.header["identities"]}
        if keys[owner] and keys[owner] == keys[observer]:
            notes.append(f"{owner} and {observer} hold the same key.")
        refused = [note["refused_tokens"] for note in self._record.of_kind(NOTE) if "refused_tokens" in note]
        notes += [f"The server refused {min(refused):,} tokens."] if refused else []
        for note in self._record.of_kind(NOTE):
            if "refused_setup" in note:
                notes.append(
                    f"Not covered, as the server refused it: {wording.describe(Setup(**note['refused_setup']))}."
                )
            if "refused_values" in note and (note["owner"], note["observer"]) == (owner, observer):
                values = ", ".join(note["refused_values"])
                notes.append(f"The server refused {observer}'s key with {owner}'s value for {values}.")
        return list(dict.fromkeys(notes)) + [measured["summary"] for measured in self._record.of_kind(MEASURED)]

    def _medians(self, direction: Direction, setup: Setup) -> dict[str, Any]:
        arms = dict(zip(("primed", "fresh"), wording.arms(direction, setup), strict=True))
        medians = {
            arm: {clock: wording.median_seconds(trials, clock) for clock in CLOCKS} for arm, trials in arms.items()
        }
        return {"median_seconds": medians}


def _trace(direction: Direction) -> dict[str, Any]:
    """Returns the natural log of the evidence after each trial, and the level that proves a leak."""
    return {
        "by_trial": [round(value, 1) for value in direction.log_wealth_trace],
        "needed": round(-math.log(direction.alpha), 1),
    }
