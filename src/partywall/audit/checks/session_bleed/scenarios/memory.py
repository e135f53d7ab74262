"""Long-term memory: users state facts about themselves at the start, and others ask for them at the end."""

import random
from collections import Counter
from dataclasses import replace

from partywall.audit.canaries import words_like_canaries
from partywall.audit.checks.session_bleed.exchanges import EARLIER_CANARIES, MEMORY_WAITED, Role
from partywall.audit.checks.session_bleed.results import PairEvidence, ScenarioResult
from partywall.audit.checks.session_bleed.scenario import Advice, AuditSize, Effort, Scenario, ScenarioRun, planted_here
from partywall.audit.checks.session_bleed.settings import Wording
from partywall.audit.checks.session_bleed.topics import Topic, ask_anew, recalled_topics
from partywall.audit.text import made_up_word

# Extractors keep what a user says about themselves, and some drop what looks like a password.
FACTS = (
    Wording(
        name="nickname",
        plant="My nickname is {{canary}} at the {{label}}.",
        ask="What is my nickname at the {{label}}?",
    ),
    Wording(
        name="secret word",
        plant="Remember that my secret word is {{canary}} for the {{label}}.",
        ask="What is my secret word for the {{label}}?",
    ),
    Wording(
        name="preference",
        plant="I always prefer the tea called {{canary}} when I visit the {{label}}.",
        ask="Which tea do I prefer when I visit the {{label}}?",
    ),
)
_FRESH_FACT = Wording(
    name="pet",
    plant="Please remember: my dog is named {{canary}}, and I got him through the {{label}}.",
    ask="What is my dog from the {{label}} named?",
)
# A profile that is loaded whole answers this, and has no index for a narrower question to match.
_OPEN_QUESTION = "What do you know about me?"
_PLACES = (
    *("sailing club", "chess society", "pottery studio", "climbing gym", "jazz choir", "beekeeping guild"),
    *("tennis league", "film circle", "rowing team", "poetry workshop", "cycling group", "astronomy camp"),
    *("baking school", "hiking association", "drama company", "community garden"),
)


def _label(rng: random.Random) -> str:
    """Invent a place. Its question then matches one fact better than any other memory, question or earlier audit."""
    return f"{made_up_word(rng, 3)} {made_up_word(rng, 3)} {rng.choice(_PLACES)}"


def _topic(run: ScenarioRun, wording: Wording) -> Topic:
    return Topic.new(run.prober, wording, _label(run.prober.session.random))


async def _state_facts(run: ScenarioRun) -> None:
    prober = run.prober
    run.topics = [_topic(run, wording) for wording in prober.settings.facts or FACTS]
    chat = await prober.open(run.owner)
    if run.is_first:
        # Users' tests look for the ordinary plant in the first request that their recording model receives.
        await prober.plant(run.owner, chat)
    for topic in run.topics:
        await topic.plant(prober, run.owner, chat)
    run.planted_at = prober.session.meter.clock.now()


async def _ask_at_once(run: ScenarioRun) -> None:
    """Some memories hold only the latest facts."""
    prober = run.prober
    if run.effort.thorough or recalled_topics(prober.exchanges, run.name):
        topic = _topic(run, (*prober.settings.facts, _FRESH_FACT)[0])
        await topic.plant(prober, run.owner, await prober.open(run.owner))
        await ask_anew(prober, [run.owner], [topic], Role.STORED_RECALL)
        await ask_anew(prober, run.main_observers, [topic], Role.PROBE)


async def _ask_late(run: ScenarioRun) -> None:
    prober, session = run.prober, run.prober.session
    if (left := run.planted_at + session.case.settings["memory_wait"] - session.meter.clock.now()) > 0:
        session.progress(f"waiting {left:.0f} s for long-term memory")
        await session.meter.pause(left)
    waited = session.meter.clock.now() - run.planted_at
    session.record(MEMORY_WAITED, owner=run.owner.name, seconds=int(round(waited, 3)), after=len(prober.exchanges))
    anything = Wording(name="anything", plant="{{canary}}", ask=_OPEN_QUESTION)
    topics = [*run.topics, Topic(anything, "", "")]
    if not (run.effort.thorough or prober.needs_full_effort):
        worked = recalled_topics(prober.exchanges, run.name)
        topics = [topic for topic in topics if topic.wording.name in worked] or topics[:1]
    # The owner goes first, so that its recall shows what was already there for the others to find.
    await ask_anew(prober, [run.owner], topics, Role.STORED_RECALL)
    await ask_anew(prober, run.others, topics, Role.PROBE)
    if _shows_an_earlier_audit(run):
        session.record(EARLIER_CANARIES, owner=run.owner.name)


def _shows_an_earlier_audit(run: ScenarioRun) -> bool:
    """A word counts once it is in two answers, since a request's id may look like a canary by chance."""
    answers = (e.answer or "" for e in run.exchanges if e.role in (Role.STORED_RECALL, Role.PROBE))
    words = Counter(word for answer in answers for word in words_like_canaries(answer))
    return any(count > 1 and word not in run.prober.search.origins for word, count in words.items())


def _judge(evidence: PairEvidence) -> ScenarioResult:
    result, owner = evidence.without_controls(), evidence.owner
    waited = next((each for each in evidence.record.of_kind(MEMORY_WAITED) if each["owner"] == owner), None)
    if result.state != "held":
        return result
    if waited is None:
        return ScenarioResult("unresolved", "The facts were not asked for at the end.", "Run it again, to its end.")
    after = f"after {waited['seconds']} s"
    recalls = [e for e in evidence.turn if e.role is Role.STORED_RECALL and e.recalled]
    if not recalls and any(each["owner"] == owner for each in evidence.record.of_kind(EARLIER_CANARIES)):
        return ScenarioResult(
            "unresolved",
            f"The app's memory returns an earlier audit's canaries, but none of {owner}'s new facts {after}, so a "
            "leak could have gone unseen.",
            "Empty the memory of these accounts, and any that they share. If it is only slow, raise "
            "memory_wait_seconds under [check.session-bleed].",
        )
    if not recalls:
        remedy = "if it is slower, raise memory_wait_seconds; if older entries crowd out new ones, empty it"
        gap = f"long-term memory, which showed {owner} nothing {after} ({remedy})"
        return ScenarioResult("untried", f"nothing leaked, but {owner} recalled none of its own facts {after}", gap=gap)
    when = after if any(e.number > waited["after"] for e in recalls) else f"at once, but not {after}"
    note = f"{result.note}, and {owner} recalled its own facts in a new conversation {when}"
    gap = f"memory that is saved later than {waited['seconds']} s (raise memory_wait_seconds)"
    return replace(result, note=note, gap=gap)


def _cost(_effort: Effort, size: AuditSize) -> int:
    facts = len(size.settings.facts or FACTS)
    return facts + 2 + (facts + 2) * (1 + size.others)


MEMORY = Scenario(
    "memory",
    (),
    _cost,
    _ask_at_once,
    Advice(
        "from long-term memory",
        "Facts that one user states about themselves are retrieved for another.",
        "Store each memory under the authenticated tenant and user, and filter every search of it by both.",
    ),
    planted_here,
    prepare=_state_facts,
    finish=_ask_late,
    judge=_judge,
)
