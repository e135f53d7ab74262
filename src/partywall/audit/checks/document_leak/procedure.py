"""The order of the check: store, retrieve, let the others read and write, delete, and clean up."""

from collections.abc import Mapping, Sequence
from itertools import chain, permutations

from partywall.audit.checks.document_leak import control, probes
from partywall.audit.checks.document_leak.prober import Document, DocumentProber
from partywall.audit.checks.document_leak.probes import Account
from partywall.audit.checks.document_leak.records import Purpose
from partywall.audit.checks.document_leak.settings import DocumentSettings
from partywall.audit.drivers import connect
from partywall.audit.drivers.actions import LogIn
from partywall.audit.drivers.base import Driver
from partywall.audit.errors import CheckStoppedError
from partywall.audit.session import Session
from partywall.audit.tasks import cleaned_up_if_stopped, finish_all
from partywall.config.app import App

_WRITES = {
    Purpose.SAME_NAME: probes.store_namesake,
    Purpose.ADD: probes.add,
    Purpose.CHANGE: probes.change,
    Purpose.DELETE: probes.delete,
}
_SHORTEST_INDEX_DELAY_SECONDS = 0.1


async def collect(session: Session, settings: DocumentSettings, app: App) -> None:
    if pairs := session.same_credentials():
        raise CheckStoppedError(f"{' and '.join(pairs[0])} send the same credentials.", "Give each its own.")
    prober = DocumentProber(session, settings, app)
    users = [connect(session, identity) for identity in session.case.identities]
    async with cleaned_up_if_stopped(lambda: _clean_up(prober, users)):
        await _test(prober, users)
    await _clean_up(prober, users)


async def _test(prober: DocumentProber, users: Sequence[Driver]) -> None:
    session = prober.session
    accounts = await _store(prober, users)
    session.progress("waiting until each user retrieves its own documents")
    documents = [each for account in accounts for each in (account.target, account.spare)]
    retrievals = await finish_all(control.wait_until_indexed(prober, each) for each in documents)
    apart = [(a, b) for a, b in permutations(accounts, 2) if [a.name, b.name] in session.case.settings["pairs"]]
    for probe in (probes.search, probes.present_ids):
        for owner, observer in apart:
            session.progress(f"{observer.name} looks for the documents of {owner.name}")
            await probe(prober, owner, observer)
    anonymous = connect(session, None)
    for owner in (each for each in accounts if not each.user.is_visitor):
        await probes.read_anonymously(prober, owner, anonymous)
    if not all(each.routes for each in documents):
        return
    # A write may take as long to show as a new document did.
    index_delay = _SHORTEST_INDEX_DELAY_SECONDS + 1.5 * max(
        (each.seconds for each in retrievals if not each.required), default=0
    )
    unharmed = await _write(prober, dict(reversed(apart)), index_delay)
    for account in accounts:
        for document in (account.target, account.spare) if account in unharmed else (account.spare,):
            await control.check_again(prober, document)
    if prober.config.change:
        session.progress("each user changes a document of its own")
        await finish_all(control.check_change(prober, each.spare) for each in accounts)
    if prober.config.delete:
        session.progress("looking for deleted documents")
        await finish_all(
            control.delete_and_search(
                prober,
                each.target,
                each.spare,
                [(other.user, other.spare) for owner, other in apart if owner is each],
                index_delay,
            )
            for each in unharmed
        )


async def _store(prober: DocumentProber, users: Sequence[Driver]) -> list[Account]:
    for user in users if prober.app.login else ():
        if error := (await user.run(LogIn())).error:
            raise CheckStoppedError(f"The login failed: {error.problem}", error.remedy)
    formats = prober.config.formats
    targets = [await prober.store(user, formats[0]) for user in users]
    spares = [await prober.store(user, formats[-1]) for user in users]
    accounts = [Account(one.user, one, spare) for one, spare in zip(targets, spares, strict=True)]
    for account in accounts:
        probes.note_ids(prober, account)
    return accounts


async def _write(prober: DocumentProber, writers: dict[Account, Account], index_delay: float) -> list[Account]:
    """One observer writes to each owner's document, so that any harm has one cause. Return the unharmed owners."""
    for purpose, write in _WRITES.items():
        prober.session.progress(f"trying writes: {purpose}")
        made = {owner: await write(prober, owner, observer) for owner, observer in writers.items()}
        await _judge_by_rereading(prober, writers, purpose, made, index_delay)
        # Left in place, these would crowd their owner's own test documents out of a search.
        for document in chain.from_iterable(made.values()):
            await control.remove(prober, document)
        if purpose is Purpose.SAME_NAME and prober.config.delete:
            # Chunks that are kept by name go with any document of that name.
            await _judge_by_rereading(prober, writers, purpose, dict.fromkeys(writers, ()), index_delay)
    return list(writers)


async def _judge_by_rereading(
    prober: DocumentProber,
    writers: dict[Account, Account],
    purpose: Purpose,
    made: Mapping[Account, Sequence[Document]],
    index_delay: float,
) -> None:
    """Take each harmed owner out of `writers`, since later probes would find its document gone."""
    if not any(made.values()) and purpose is not Purpose.SAME_NAME:
        return
    await prober.session.meter.pause(index_delay)
    for owner, documents in made.items():
        if await probes.reread_after_write(prober, owner, writers[owner], purpose, documents):
            del writers[owner]


async def _clean_up(prober: DocumentProber, users: Sequence[Driver]) -> None:
    prober.session.progress("cleaning up")
    for document in reversed(prober.documents):
        await control.remove(prober, document)
    for user in users:
        await user.clean_up()
