from itertools import groupby

import pytest
from aiohttp import web

from partywall.errors import InputError
from partywall.report import render
from partywall.report.groups import sections
from partywall.report.wording import details
from partywall.workflows.report.build import build_report
from tests.support.chat_apps import audit_app, only, practice
from tests.support.configs import verdicts
from tests.support.runs import finding, kept

WHOLE = {"owner": None, "observer": None}
CODE = {**WHOLE, "target": None}


def scan(folder, *findings, scope="app", **result):
    return kept(folder, *findings, command="scan", scope=[scope], **result)


def code_leak(name, day=0):
    return finding("leak", day, check="process-history", path=f"{name}.py", line=1, fingerprint=name, **CODE)


def changes(before, after):
    return [change.change for change in build_report([after], baseline=[before]).changes]


@pytest.mark.parametrize(
    ("old", "new", "standing", "changed"),
    [
        ("leak", "isolated", ["isolated"], ["fixed"]),
        ("leak", "no_signal", ["no_signal"], ["fixed"]),
        ("leak", "leak", ["leak"], []),
        ("leak", "inconclusive", ["leak", "inconclusive"], ["changed"]),
        ("leak", "skipped", ["leak", "skipped"], ["not retested"]),
        ("isolated", "leak", ["leak"], ["new leak"]),
        ("isolated", "inconclusive", ["inconclusive"], ["changed"]),
        ("isolated", "isolated", ["isolated"], []),
        ("inconclusive", "isolated", ["isolated"], ["changed"]),
        ("skipped", "isolated", ["isolated"], ["newly tested"]),
    ],
)
def test_the_latest_verdict_stands_but_only_a_pass_clears_a_leak(tmp_path, old, new, standing, changed):
    before, after = kept(tmp_path / "b", finding(old)), kept(tmp_path / "a", finding(new, 1))
    assert verdicts(build_report([before, after])) == standing
    assert verdicts(build_report([after, before])) == standing[::-1]
    assert changes(before, after) == changed


@pytest.mark.parametrize(
    "other",
    [
        {"target": "staging"},
        {"model": "small"},
        {"api": "anthropic"},
        {"observer": "initech"},
        {"owner": "globex", "observer": "acme"},
        {"check": "response-cache"},
    ],
)
def test_a_pass_of_something_else_clears_nothing(tmp_path, other):
    before, after = kept(tmp_path / "b", finding("leak")), kept(tmp_path / "a", finding("isolated", 1, **other))
    assert build_report([before, after]).verdict == "leak"
    assert changes(before, after) == ["not retested", "newly tested"]


def test_a_leak_in_tools_is_not_cleared_by_a_test_of_the_system_prompt(tmp_path):
    kept(tmp_path / "a", finding("leak", variant="text in tools"), header={"variant": "text in tools"})
    kept(tmp_path / "b", finding("isolated", 1), header={})
    assert build_report([tmp_path]).verdict == "leak"


@pytest.mark.parametrize(("name", "verdict"), [("default", "leak"), ("prod", "isolated")])
def test_unnamed_targets_at_two_addresses_are_two_targets(tmp_path, name, verdict):
    before = kept(tmp_path / "a", finding("leak", target=name), header={"url": "http://127.0.0.1:1"})
    after = kept(tmp_path / "b", finding("isolated", 1, target=name), header={"url": "http://127.0.0.1:2"})
    assert build_report([tmp_path]).verdict == verdict
    assert changes(before, after) == ["fixed"]


@pytest.mark.parametrize(
    ("header", "verdict"),
    [({}, "no_signal"), ({"settings_digest": "fewer"}, "leak"), ({"names": ["acme", "initech"]}, "leak")],
)
def test_a_pass_of_a_whole_check_clears_a_leak_only_with_like_settings_and_identities(tmp_path, header, verdict):
    kept(tmp_path / "a", finding("leak", check="batch-mixing", variant="draft state"), header={})
    kept(tmp_path / "b", finding("no_signal", 1, check="batch-mixing", **WHOLE), header=header)
    assert build_report([tmp_path]).verdict == verdict


@pytest.mark.parametrize(("fault", "scenario"), [("foreign-id", "foreign-id"), ("anonymous", "anonymous")])
async def test_a_scenarios_leak_is_cleared_only_by_playing_that_scenario(tmp_path, fault, scenario):
    await audit_app(practice(fault), out=tmp_path / "a", name="chat", check=only("sequence", scenario))
    await audit_app(practice(), out=tmp_path / "b", name="chat", check=only("sequence"))
    assert build_report([tmp_path]).verdict == "leak"
    await audit_app(practice(), out=tmp_path / "c", name="chat")
    assert verdicts(build_report([tmp_path])) == ["isolated", "isolated"]
    assert changes(tmp_path / "a", tmp_path / "c").count("fixed") == 2
    assert changes(tmp_path / "c", tmp_path / "a").count("new leak") == 2


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        ([{"variant": "file"}], "isolated"),
        ([{"variant": "response"}], "isolated"),
        ([{"variant": "response"}, {"variant": "file", "verdict": "inconclusive"}], "leak"),
        ([{"evidence": {"tried": ["response"]}}], "leak"),
    ],
)
def test_a_rerun_clears_a_leak_that_left_no_finding_unless_it_fell_short(tmp_path, now, verdict):
    before = kept(tmp_path / "a", finding("leak", check="stored-objects", variant="file"), header={})
    findings = [finding(**{"verdict": "isolated"} | each, day=1, check="stored-objects", **WHOLE) for each in now]
    after = kept(tmp_path / "b", *findings, header={})
    assert build_report([tmp_path]).verdict == verdict
    assert ("fixed" in changes(before, after)) == (verdict != "leak")


def test_a_lapse_that_watch_saw_stays_beside_the_latest_verdict(tmp_path):
    stretches = [finding(verdict, day) for day, verdict in enumerate(["inconclusive", "isolated", "leak", "isolated"])]
    assert verdicts(build_report([kept(tmp_path / "a", *stretches[:2], command="watch")])) == ["isolated"]
    assert verdicts(build_report([kept(tmp_path / "b", *stretches, command="watch")])) == ["leak", "isolated"]


def test_a_stopped_check_replaces_the_passes_before_it(tmp_path):
    kept(tmp_path / "a", finding("isolated"), header={})
    kept(tmp_path / "b", finding("inconclusive", 1, **WHOLE), header={})
    assert verdicts(build_report([tmp_path])) == ["inconclusive"]


def test_a_damaged_run_clears_nothing_and_puts_a_comparison_in_doubt(tmp_path):
    before, after = kept(tmp_path / "a", finding("leak")), kept(tmp_path / "b", finding("isolated", 1))
    (after / "observations.jsonl").unlink()
    assert verdicts(build_report([tmp_path])) == ["leak", "inconclusive", "inconclusive"]
    assert changes(before, after) == ["changed"]
    assert build_report([kept(tmp_path / "c", finding("isolated", 2))], baseline=[after]).verdict == "inconclusive"


def test_a_required_check_that_was_skipped_counts_until_it_runs(tmp_path):
    skip = finding("skipped", check="stored-objects", **CODE)
    kept(tmp_path / "a", finding("isolated"), skip, required=["stored-objects"])
    assert build_report([tmp_path]).verdict == "inconclusive"
    kept(tmp_path / "b", finding("isolated", 1, check="stored-objects"))
    assert build_report([tmp_path]).verdict == "isolated"


def test_an_interrupted_run_is_inconclusive_in_a_report(tmp_path):
    assert build_report([kept(tmp_path, finding("isolated"), interrupted=True)]).exit_status == 3


@pytest.mark.parametrize(("scope", "verdict"), [("app", "no_signal"), ("another app", "leak")])
def test_a_clean_scan_clears_only_the_code_that_it_read(tmp_path, scope, verdict):
    scan(tmp_path / "a", code_leak("chat"))
    scan(tmp_path / "b", finding("no_signal", 1, check="scan", **CODE), scope=scope)
    assert build_report([tmp_path]).verdict == verdict


def test_the_findings_of_one_scan_do_not_replace_each_other(tmp_path):
    assert verdicts(build_report([scan(tmp_path, code_leak("first"), code_leak("second", 1))])) == ["leak", "leak"]


def test_a_scans_changes_tell_fixed_from_suppressed_and_unread(tmp_path):
    before = scan(tmp_path / "a", *map(code_leak, ("stays", "fixed", "hidden", "unread")))
    gap = finding("inconclusive", 1, check="scan", path="unread.py", **CODE)
    after = scan(tmp_path / "b", code_leak("stays", 1), code_leak("new", 1), gap, suppressed=[code_leak("hidden", 1)])
    found = build_report([after], baseline=[before]).changes
    assert [(change.change, (change.before or change.after).path) for change in found] == [
        ("new leak", "new.py"),
        ("changed", "unread.py"),
        ("suppressed", "hidden.py"),
        ("fixed", "fixed.py"),
    ]
    leaks = {each.path for each in build_report([tmp_path]).findings if each.verdict == "leak"}
    assert leaks == {"stays.py", "new.py", "unread.py"}


@pytest.mark.parametrize(
    ("new", "standing", "changed"),
    [("isolated", ["leak", "isolated"], ["not retested"]), ("leak", ["leak"], [])],
)
def test_a_pass_with_other_settings_may_be_blind_to_the_leak(tmp_path, new, standing, changed):
    before = kept(tmp_path / "a", finding("leak"), header={"settings_digest": "long prompts"})
    after = kept(tmp_path / "b", finding(new, 1), header={"settings_digest": "short prompts"})
    assert verdicts(build_report([tmp_path])) == standing
    assert changes(before, after) == changed


def test_a_pass_from_a_clock_that_ran_ahead_hides_nothing(tmp_path):
    kept(tmp_path / "a", finding("isolated", 365 * 500))
    kept(tmp_path / "b", finding("leak"))
    assert build_report([tmp_path]).verdict == "leak"


def test_a_baselines_leak_that_was_not_retested_is_no_pass(tmp_path):
    before = kept(tmp_path / "a", finding("leak"), finding("isolated", check="key-collision"))
    after = kept(tmp_path / "b", finding("isolated", 1, check="response-cache"))
    report = build_report([after], baseline=[before])
    assert [(each.check, each.verdict) for each in report.findings] == [
        ("response-cache", "isolated"),
        ("prefix-cache", "inconclusive"),
    ]
    assert build_report([kept(tmp_path / "c", finding("isolated", 1))], baseline=[before]).verdict == "isolated"


def engine(folder, verdict, day, port):
    return kept(folder, finding(verdict, day, target="default"), header={"url": f"http://127.0.0.1:{port}/v1"})


def test_a_target_that_plainly_moved_is_fixed_and_the_report_says_so(tmp_path):
    report = build_report([engine(tmp_path / "b", "isolated", 1, 9)], baseline=[engine(tmp_path / "a", "leak", 0, 1)])
    (change,) = report.changes
    assert (change.change, report.exit_status) == ("fixed", 0)
    assert "127.0.0.1:1/v1, and now at http://127.0.0.1:9/v1" in change.note


def test_one_gateway_fixes_only_the_engine_that_the_user_says_it_replaces(tmp_path):
    before = [engine(tmp_path / f"before{port}", "leak", 0, port) for port in (1, 2)]
    after = [engine(tmp_path / "after", "isolated", 1, 9)]
    unclear = build_report(after, baseline=before)
    assert [each.change for each in unclear.changes] == ["not retested", "not retested", "newly tested"]
    assert unclear.exit_status == 3
    assert "--moved http://127.0.0.1:1/v1=http://127.0.0.1:9/v1" in unclear.findings[1].remedy

    moves = [f"http://127.0.0.1:{port}/v1/=http://127.0.0.1:9/v1" for port in (1, 2)]
    one = build_report(after, baseline=before, moved=moves[:1])
    assert ([each.change for each in one.changes], one.exit_status) == (["not retested", "fixed"], 3)
    assert build_report(after, baseline=before, moved=moves).exit_status == 0


@pytest.mark.parametrize("move", ["http://127.0.0.1:1/v1", "http://127.0.0.1:5/v1?key=sesame=http://127.0.0.1:9/v1"])
def test_a_move_must_name_two_known_addresses(tmp_path, move):
    before, after = engine(tmp_path / "a", "leak", 0, 1), engine(tmp_path / "b", "isolated", 1, 9)
    with pytest.raises(InputError, match="OLD=NEW") as raised:
        build_report([after], baseline=[before], moved=[move])
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("day_of_the_pass", [0, 365 * 500])
def test_a_pass_that_did_not_follow_the_leak_fixes_nothing(tmp_path, day_of_the_pass):
    before, after = kept(tmp_path / "a", finding("leak", 1)), kept(tmp_path / "b", finding("isolated", day_of_the_pass))
    report = build_report([after], baseline=[before])
    assert ([each.change for each in report.changes], report.exit_status) == (["not retested"], 3)
    assert "not made after it" in report.changes[0].note


def test_the_comparison_includes_what_still_leaks(tmp_path):
    report = build_report([kept(tmp_path / "b", finding("leak", 1))], baseline=[kept(tmp_path / "a", finding("leak"))])
    assert report.still_leaking == report.findings
    for format_name in ("text", "markdown", "html"):
        assert "still leaks" in render(report, format_name).lower()


def test_each_lapse_is_one_group_that_says_when_it_ended(tmp_path):
    back = {"owner": "globex", "observer": "acme"}
    stretches = [
        *(finding("leak", 1), finding("leak", 2), finding("leak", 2, **back), finding("inconclusive", 3)),
        finding("isolated", 5, evidence={"from": "2025-01-05T06:00:00+00:00"}),
        finding("leak", 6, **back),
    ]
    folders = [
        kept(tmp_path / str(day), *group, command="watch") for day, group in groupby(stretches, lambda f: f.at.day)
    ]
    report = build_report(folders)
    (section,) = sections(report.entries)
    lapses = [dict(details(group.lead.finding))["Lapse"] for group in section.groups if group.verdict == "leak"]
    assert lapses == [
        "First seen at 2025-01-02 00:00 UTC, and last at 2025-01-03 00:00 UTC. It had ended by 2025-01-05 06:00 UTC.",
        "First seen at 2025-01-07 00:00 UTC, and last at 2025-01-07 00:00 UTC. No later probe shows that it has ended.",
    ]


def test_a_lapse_without_trials_is_not_replaced_by_the_next_lapse(tmp_path):
    stretches = [finding(verdict, day) for day, verdict in enumerate(["leak", "leak", "isolated", "leak"])]
    report = build_report([kept(tmp_path, *stretches, command="watch")])
    assert [each.at.day for each in report.findings if each.verdict == "leak"] == [2, 4]


def test_a_pass_at_no_known_address_clears_nothing(tmp_path):
    before = engine(tmp_path / "a", "leak", 0, 1)
    after = kept(tmp_path / "b", finding("isolated", 1, target="default"))
    assert build_report([before, after]).verdict == "leak"
    assert "fixed" not in changes(before, after)


async def test_a_shorter_play_of_a_scenario_does_not_clear_its_leak(tmp_path):
    for name, repeats in (("a", 8), ("b", 1)):
        app = practice("pool", workers=8)
        await audit_app(app, out=tmp_path / name, name="chat", check=only("sequence", repeats=repeats))
    assert [build_report([tmp_path / name]).verdict for name in "ab"] == ["leak", "isolated"]
    assert "fixed" not in changes(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(("settings", "changed"), [("wait", "fixed"), ("no wait", "not retested")])
def test_a_pass_that_lists_what_it_tried_needs_the_same_settings(tmp_path, settings, changed):
    before = kept(tmp_path / "a", finding("leak", variant="later"), header={"settings_digest": "wait"})
    passed = finding("isolated", 1, evidence={"tried": ["later"]})
    after = kept(tmp_path / "b", passed, header={"settings_digest": settings})
    assert changes(before, after) == [changed]
    assert (build_report([tmp_path]).verdict == "leak") == (changed != "fixed")


def test_the_comparison_accepts_every_retest_that_a_merge_does(tmp_path):
    before = kept(tmp_path / "before", finding("leak", variant="file"), header={})
    kept(tmp_path / "after/a", finding("isolated", 1), header={"settings_digest": "other"})
    kept(tmp_path / "after/b", finding("isolated", 2, variant="response", **WHOLE), header={})
    kept(tmp_path / "after/c", finding("isolated", 3), header={"settings_digest": "other", "names": ["acme"]})
    assert build_report([tmp_path]).verdict == "isolated"
    assert "fixed" in changes(before, tmp_path / "after")


async def test_a_retest_may_leave_out_other_scenarios(tmp_path):
    for name, app, scenarios in (("a", practice("pool", workers=2), ["same-opening"]), ("b", practice(), [])):
        await audit_app(app, out=tmp_path / name, name="chat", check=only("sequence", *scenarios, repeats=2))
    assert set(changes(tmp_path / "a", tmp_path / "b")) == {"fixed"}


@pytest.mark.parametrize(("wait", "changed"), [(70, "fixed"), (10, "not retested")])
def test_a_shorter_wait_does_not_clear_a_late_leak(tmp_path, wait, changed):
    late = finding("leak", check="session-bleed", variant="later")
    passed = finding("isolated", 1, check="session-bleed", evidence={"tried": ["later"]})
    before = kept(tmp_path / "a", late, header={"settings": {"memory_wait": 70}})
    assert changes(before, kept(tmp_path / "b", passed, header={"settings": {"memory_wait": wait}})) == [changed]


@pytest.mark.parametrize(("page", "changed"), [("/all", "fixed"), ("/own", "not retested")])
async def test_a_leak_on_a_page_is_cleared_only_by_reading_that_page(tmp_path, page, changed):
    def with_pages(faulty):
        said = []

        async def pages(user, request, handler):
            if request.method != "GET":
                said.append((user, (await request.json())["message"]))
                return await handler(request)
            shows_all = faulty and request.path == "/all"
            return web.json_response([text for owner, text in said if owner == user or shows_all])

        return practice(around=pages)

    await audit_app(with_pages(True), out=tmp_path / "a", name="chat", read="/all", check=only("history"))
    after = await audit_app(
        with_pages(page == "/own"), out=tmp_path / "b", name="chat", read=page, check=only("history")
    )
    assert after.exit_status == 0
    assert set(changes(tmp_path / "a", tmp_path / "b")) - {"newly tested"} == {changed}
