"""Lay out the requests that gave the visitor a cookie or a token before its first message."""

from dataclasses import replace

from partywall.workflows.har import words
from partywall.workflows.har.credentials import RecordedKeys
from partywall.workflows.har.draft import FlowDraft
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.placement import capture_for
from partywall.workflows.har.visit import RecordedVisit, has_password, is_background


def add_sign_in(visit: RecordedVisit, draft: FlowDraft, credentials: RecordedKeys, first: Recorded) -> None:
    before = [each for each in visit.entries[: first.index] if not (each.failed or each.redirected or each.socket)]
    before = [each for each in before if not is_background(each) and each.protocol == "http"]
    before = [each for each in before if not each.route_words & words.SOCKET_SETUP]
    sanitised = not visit.shows_credentials
    for entry in filter(credentials.can_replay, before):
        signs_in = has_password(entry) or (entry.method == "POST" and entry.route_words & words.SIGN_IN)
        new_cookies = [name for name, value in entry.cookies_set.items() if entry.cookies.get(name) != value]
        sets_cookie = any(name in first.cookies or not first.cookies for name in new_cookies)
        may_set = sanitised and (
            entry is visit.page or entry.route_words & words.SIGN_IN or entry.path.endswith("session")
        )
        repeated = any(step.entry.route == entry.route and entry.method == "GET" for step in draft.steps)
        if signs_in or (sets_cookie and not repeated and not entry.route_words & words.CONVERSATION - {"chat"}):
            draft.add(entry, "login")
        elif may_set and entry.method == "GET" and not repeated:
            draft.add(entry, "login", optional=True)
    _add_assets_that_set_cookies(visit, draft, first)
    if "authorization" not in first.headers and (source := credentials.hidden_token(before)):
        capture_for(visit, draft, source, draft.add(source.entry, "login"), "token")


def _add_assets_that_set_cookies(visit: RecordedVisit, draft: FlowDraft, first: Recorded) -> None:
    """A server that starts a session on any request may have done so for a style sheet."""
    given = {name for step in draft.steps for name, value in step.entry.cookies_set.items() if value}
    for asset in (each for each in visit.assets if each.started <= first.started and not each.failed):
        if new := {name for name, value in asset.cookies_set.items() if value} - given - asset.cookies.keys():
            draft.add(replace(asset, index=first.index), "login")
            given |= new
