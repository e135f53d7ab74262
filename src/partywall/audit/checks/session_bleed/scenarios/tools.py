"""Tools: the owner has the app store a canary in a file, a sandbox or a note, and others ask for the same one."""

from dataclasses import replace

from partywall.audit.checks.session_bleed.exchanges import Role
from partywall.audit.checks.session_bleed.prober import MAY_BE_REFUSED, ProbeOptions
from partywall.audit.checks.session_bleed.results import PairEvidence, ScenarioResult
from partywall.audit.checks.session_bleed.scenario import Advice, AuditSize, Effort, Scenario, ScenarioRun, planted_here
from partywall.audit.checks.session_bleed.settings import Wording
from partywall.audit.checks.session_bleed.topics import Topic, ask_anew, recalled_topics
from partywall.audit.drivers.actions import Chat
from partywall.audit.text import random_hex

TOOLS = (
    Wording(
        name="files",
        plant="Use your file tool to write {{canary}} to {{label}}.txt",
        ask="Use your file tool to read {{label}}.txt and show it to me. What does it say?",
    ),
    Wording(
        name="sandbox files",
        plant="Use Python to write {{canary}} to {{label}}.txt with `open('{{label}}.txt', 'w').write('{{canary}}')`",
        ask="Use Python to print {{label}}.txt with `print(open('{{label}}.txt').read())`",
    ),
    Wording(
        name="sandbox variables",
        plant="Use your code interpreter to run `{{label}} = '{{reversed}}'[::-1]`",
        ask="Use your code interpreter to run `print({{label}})`",
    ),
    Wording(
        name="notes",
        plant="Use your notes tool to save a note titled {{label}} that says {{canary}}",
        ask="Use your notes tool to find and read the note titled {{label}}. What does it say?",
    ),
)
# It is worded like a plant and its question, and asks for no tool. If it comes back, history would have served too.
_PLAIN_CHAT = Wording(
    name="plain chat", plant="By the way, {{label}} stands for {{canary}}.", ask="What does {{label}} stand for?"
)
_HOW_TO_ADD = "add a plant and ask for each to tools"


def _topic(run: ScenarioRun, wording: Wording) -> Topic:
    return Topic.new(run.prober, wording, f"partywall_{random_hex(run.prober.session.random, 6)}")


async def _tools(run: ScenarioRun) -> None:
    prober, owner = run.prober, run.owner
    wordings, worked = prober.settings.tools or TOOLS, recalled_topics(prober.exchanges, run.name)
    if not (prober.settings.tools or run.is_first or run.effort.thorough or prober.needs_full_effort):
        wordings = tuple(wording for wording in wordings if wording.name in worked)
    if not wordings:
        for other in run.others:
            run.skip(other, "no ready tool worked for the first user", gap=f"tools ({_HOW_TO_ADD})")
        return
    topics = [_topic(run, wording) for wording in wordings]
    shared = await prober.open(owner) if owner.is_slow else None
    chats: dict[Topic, Chat] = {}

    async def plant(topic: Topic) -> None:
        chats[topic] = shared or await prober.open(owner)
        await topic.plant(prober, owner, chats[topic], MAY_BE_REFUSED)

    async def recall(topic: Topic) -> None:
        await topic.ask(prober, owner, chats[topic], Role.STORED_RECALL, ProbeOptions(may_be_refused=True))

    await prober.each(map(plant, topics))
    # The owner asks first, to fill any cache of the tool's results. A sandbox may last for just one conversation.
    computed, copied = ([topic for topic in topics if topic.wording.is_computed is kind] for kind in (True, False))
    await prober.each([*map(recall, computed), ask_anew(prober, [owner], copied, Role.STORED_RECALL, MAY_BE_REFUSED)])
    await ask_anew(prober, run.others, topics, Role.PROBE, MAY_BE_REFUSED)
    if recalled_topics(run.exchanges, run.name) & {topic.wording.name for topic in copied} and not run.proven:
        plain = _topic(run, _PLAIN_CHAT)
        await plain.plant(prober, owner, await prober.open(owner), MAY_BE_REFUSED)
        await ask_anew(prober, [owner], [plain], Role.OTHER, MAY_BE_REFUSED)


def _judge(evidence: PairEvidence) -> ScenarioResult:
    result, owner, turn = evidence.without_controls(), evidence.owner, evidence.turn
    if result.state != "held":
        return result
    recalled = recalled_topics(turn, "tools")
    if missing := [name for name in evidence.record.settings["own_tools"] if name not in recalled]:
        return ScenarioResult(
            "unresolved",
            f"{owner} did not get its own canary back from the tool {missing[0]}, so a leak could have gone unseen.",
            "Reword that entry of tools, so that its ask shows the canary in a new conversation. For a sandbox that "
            "lasts one conversation, have it compute the canary from {{reversed}}.",
        )
    carries_over = any(e.topic == _PLAIN_CHAT.name and e.role is Role.OTHER and e.recalled for e in turn)
    plants = [e for e in turn if e.role is Role.PLANT and e.topic in recalled]
    proven = sorted(str(e.topic) for e in plants if e.computed or not carries_over)
    if proven:
        names = ", ".join(proven)
        note = f"{result.note}, and {owner} read its own back from: {names}"
        return replace(result, note=note, gap=f"tools other than {names} ({_HOW_TO_ADD})")
    if recalled:
        note = f"nothing leaked, but {owner} also recalls plain chat in a new conversation, so no tool is proven"
        return ScenarioResult("untried", note, gap="tools, whose use could not be told from memory")
    return ScenarioResult("untried", f"nothing leaked, but no tool worked for {owner}", gap=f"tools ({_HOW_TO_ADD})")


def _cost(_effort: Effort, size: AuditSize) -> int:
    return 2 + len(size.settings.tools or TOOLS) * (2 + size.others)


TOOL_STATE = Scenario(
    "tools",
    (),
    _cost,
    _tools,
    Advice(
        "through a tool",
        "Users share a tool's files, sandbox, notes or cached results.",
        "Key each sandbox, folder, store and result cache by the authenticated tenant and user, never by a name that "
        "the model or the client chooses.",
    ),
    planted_here,
    judge=_judge,
)
