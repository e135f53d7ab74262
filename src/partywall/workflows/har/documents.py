"""Lay out the steps that store, find and delete documents."""

from typing import Any

from partywall.workflows.har import words
from partywall.workflows.har.draft import DraftStep, FlowDraft, Placeholder
from partywall.workflows.har.entries import Parameter, Recorded, fold
from partywall.workflows.har.locations import Location, is_id_at, json_path_of, map_leaves, name_at
from partywall.workflows.har.request_bodies import SentFile
from partywall.workflows.har.requests import RequestWriter
from partywall.workflows.har.routes import add_route, deletes, query_of, reads
from partywall.workflows.har.uploads import restore_body
from partywall.workflows.har.values import name_key
from partywall.workflows.har.visit import RecordedVisit, is_background, is_raw_upload, is_upload

_CONTENT_NAMES = words.TEXT | {"note", "document", "memory", "fact", "base"}
_TITLE_NAMES = words.word_set("title name subject label")
_LISTED_NAMES = _TITLE_NAMES | {"filename", "file", "path", "source"}
_PAGING = words.word_set("page offset limit skip")
_JOBS = words.word_set("job task track status")


def find_store(visit: RecordedVisit) -> Recorded | None:
    """Return the request that uploaded a file or stored a note."""
    chats = [turn.carrier.route for turn in visit.turns]
    writes = [each for each in visit.entries if each.method in ("POST", "PUT") and each.route not in chats]
    writes = [each for each in writes if not (each.failed or is_background(each) or each.route_words & {"avatar"})]
    uploads = (each for each in writes if is_upload(each) or _sends_a_file_as_json(each))
    return next(uploads, None) or next((note.carrier for note in visit.notes), None)


def _sends_a_file_as_json(entry: Recorded) -> bool:
    named = [words.split(param.name) for param in entry.params_in("body")]
    has_name = any(each in ({"filename"}, {"file", "name"}, {"name"}, {"title"}) for each in named)
    return bool(entry.route_words & words.DOCUMENT and has_name and any(each & _CONTENT_NAMES for each in named))


def add_store(store: Recorded, visit: RecordedVisit, draft: FlowDraft) -> None:
    typed = [note.text for note in visit.notes]
    restore_body(store, visit, draft)
    files = [param.value for param in store.params if isinstance(param.value, SentFile)]
    if files and files[0].filename.lower().endswith(".pdf"):
        draft.settings["documents"] = {"formats": ["pdf"]}
    store.body = store.body if is_raw_upload(store) else _with_content(store, typed)
    draft.add(store, "documents.store")
    made = _ids_made_by(store)
    for entry in visit.entries[store.index + 1 :]:
        follows = entry.method == "POST" and any(str(param.value) in made for param in entry.params)
        typed_into = any(each.carrier is entry for each in [*visit.turns, *visit.searches])
        if follows and not (typed_into or deletes(entry) or _only_reads(entry) or entry.failed or draft.step_of(entry)):
            draft.add(entry, "documents.store")
    _add_look_up(store, visit, draft)


def _add_look_up(store: Recorded, visit: RecordedVisit, draft: FlowDraft) -> None:
    """Where only a list gives the document's id, take it from the item that has the test document's name."""
    later = visit.entries[store.index + 1 :]
    for listing in (
        each for each in later if _only_reads(each) and _is_about_documents(each, store) and not each.failed
    ):
        users = (each for each in later if each.index > listing.index and _is_about_documents(each, store))
        used = [
            param
            for each in users
            for param in each.params
            if param.location[0] != "header" and each.is_id(param.value)
        ]
        if any(str(param.value) in _ids_made_by(store) and not words.split(param.name) & _JOBS for param in used):
            return
        for at, value in listing.fields:
            params = [param for param in used if str(param.value) == str(value)]
            is_item = len(at) > 1 and isinstance(at[-2], int) and is_id_at(at)
            if params and is_item and (named := _name_beside(at, listing)):
                items, field, name = json_path_of(at[:-2]), *named
                step = draft.add(listing, "documents.store", until={f"{items}[*].{field}": name})
                step.captures[id_name := draft.new_name("document")] = f"{items}[?(@.{field} == '{name}')].{at[-1]}"
                draft.names |= {name_key(param): id_name for param in params}
                return


def _name_beside(id_at: Location, listing: Recorded) -> tuple[str, str] | None:
    """Return the field of the same item that holds its name, and the placeholder for that name."""
    for at, value in listing.fields:
        named = words.split(name_at(at))
        if at[:-1] == id_at[:-1] and isinstance(value, str) and named and named <= _LISTED_NAMES:
            return str(at[-1]), Placeholder.of("filename" if "." in value[-5:] else "title")
    return None


def add_document_routes(store: Recorded, visit: RecordedVisit, draft: FlowDraft, writer: RequestWriter) -> None:
    look_ups = [step for step in draft.in_phase("documents.store") if "until" in step.settings]
    used = {step.entry.route for step in draft.steps if step.phase != "login" and step not in look_ups}
    listed = {str(value) for step in look_ups for at, value in step.entry.fields if is_id_at(at)}
    made = _ids_made_by(store) | listed
    # One route may list without a query, and search with one.
    seen: set[tuple[str, str]] = set()
    for entry in reversed(visit.entries):
        if entry.route in used or entry.failed or entry.is_page or is_background(entry):
            continue
        if not (phase := _purpose(entry, store, made, visit)) or (entry.route, phase) in seen:
            continue
        seen.add((entry.route, phase))
        if phase == "change":
            entry.body = _with_content(entry, [note.text for note in visit.notes])
        query = query_of(entry, visit) if phase == "search" else None
        step = add_route(entry, f"documents.{phase}", draft, writer, query)
        if step and phase in ("change", "delete", "fetch"):
            _keep_if_ours(step, draft)
        if step and phase in ("list", "fetch") and _shows_no_document(entry):
            step.settings["optional"] = True
    _capture_id(store, draft)
    if not any(draft.in_phase(f"documents.{name}") for name in ("search", "list", "fetch")) and not visit.turns:
        draft.warn("The visit never finds its document again. Search for it while recording.")
    if not draft.in_phase("documents.delete"):
        draft.warn("The visit deletes no document, so those of the audit stay. Delete yours while recording.")


def _capture_id(store: Recorded, draft: FlowDraft) -> None:
    """Even where no route takes the document's id, it may be all that a list or a search shows."""
    step = draft.add(store, "documents.store")
    ids = [at for at, value in store.fields if is_id_at(at) and words.is_random(value)]
    if ids and not step.captures:
        step.captures[draft.new_name("document")] = {"from": json_path_of(ids[0]), "optional": True}


def _shows_no_document(entry: Recorded) -> bool:
    """A status, or a list of bare ids, cannot show an owner its canary. Others must still get nothing from it."""
    texts = (words.split(name_at(at)) for at, value in entry.fields if isinstance(value, str))
    return bool(entry.fields) and not any(named & (_CONTENT_NAMES | _LISTED_NAMES) - words.DOCUMENT for named in texts)


def _only_reads(entry: Recorded) -> bool:
    """A POST that asks for one page is a list, whatever its route is called."""
    paged = any(words.split(param.name) & _PAGING and isinstance(param.value, int) for param in entry.params)
    return reads(entry) or (entry.method == "POST" and paged and "[" in entry.text and not is_upload(entry))


def _is_about_documents(entry: Recorded, store: Recorded) -> bool:
    return bool(entry.route_words & words.DOCUMENT) or entry.path.startswith(store.path)


def _purpose(entry: Recorded, store: Recorded, made: set[str], visit: RecordedVisit) -> str | None:
    named = entry.route_words
    about_chats = named & words.CONVERSATION and not named & words.DOCUMENT
    about_documents = _is_about_documents(entry, store)
    if about_chats:
        return None
    if query_of(entry, visit) and (named & words.SEARCH or about_documents):
        return "search"
    takes_id = any(str(param.value) in made for param in entry.params if param.location[0] != "header")
    if deletes(entry):
        return "delete" if about_documents or takes_id else None
    if entry.method in ("PUT", "PATCH"):
        return "change" if takes_id and about_documents else None
    if not (_only_reads(entry) and about_documents):
        return None
    own_ids = takes_id and not store.path.endswith(entry.path)
    return "fetch" if own_ids else "list" if "[" in entry.text else None


def _keep_if_ours(step: DraftStep, draft: FlowDraft) -> None:
    """Nothing may be changed or deleted that the audit did not make."""

    def given_in(phase: str) -> list[str]:
        return [name for each in draft.in_phase(phase) for name in (*each.captures, *each.fresh)]

    if step.addresses("filename", *given_in("documents.store")):
        return
    if step.phase == "documents.delete" and step.addresses(*given_in("documents.create_collection")):
        step.phase = "documents.delete_collection"
    else:
        draft.steps.remove(step)
        draft.warn(f"{step.entry.label} is left out, since it does not name the document that the visit stored.")


def _ids_made_by(store: Recorded) -> set[str]:
    ids = {str(value) for at, value in store.fields if words.split(name_at(at)) & (words.ID | {"filename"})}
    ids |= {store.reply_headers["location"].rpartition("/")[2]} if "location" in store.reply_headers else set()
    return ids - {str(param.value) for param in store.params_in("path")}


def _with_content(entry: Recorded, typed: list[str]) -> Any:
    """Put the test document's text and names where the recorded one had its own."""
    texts = [param for param in entry.params_in("body") if isinstance(param.value, str)]
    has_file = any(isinstance(param.value, SentFile) for param in entry.params) or (
        entry.encoding == "multipart" and not texts
    )

    def likeness(param: Parameter) -> tuple[bool, bool, int]:
        named = words.split(param.name)
        return bool(named & _CONTENT_NAMES and "type" not in named), fold(param.value) in typed, len(param.value)

    content = None if has_file else max(texts, key=likeness, default=None)

    def template(param: Parameter) -> Any:
        named = words.split(param.name)
        if param is content:
            is_encoded = "base" in named or (
                len(param.value) > 24 and " " not in param.value and param.value not in typed
            )
            return Placeholder.of("base64" if is_encoded else "text")
        if "filename" in named or {"file", "name"} <= named or (named == {"name"} and "." in param.value[-5:]):
            return Placeholder.of("filename")
        return Placeholder.of("title") if named and named <= _TITLE_NAMES else param.value

    return map_leaves(entry.body, {param.location: template(param) for param in texts}.get, ("body",))
