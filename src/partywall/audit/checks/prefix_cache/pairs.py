"""Which directions are tested, with the observer's own values and with the owner's."""

from itertools import permutations

from partywall.audit.cache.trials import NOTE, PAIR, Pair
from partywall.audit.checks.prefix_cache.salts import Borrowing, borrowings
from partywall.audit.endpoint import Endpoint
from partywall.audit.errors import TargetError
from partywall.audit.session import Session
from partywall.config.identity import Identity
from partywall.wire.messages import Prompt

_REFUSALS = (400, 401, 403, 422)
_TRIES_BEFORE_BELIEVING_A_REFUSAL = 3


async def record_pairs(session: Session, identities: list[Identity]) -> tuple[list[Pair], dict[Pair, Endpoint]]:
    """Record every direction to be tested. Those with borrowed values get an endpoint that sends them."""
    fields: dict[Pair, tuple[str, ...]] = {}
    borrowers = {}
    for owner, observer in permutations(identities, 2):
        fields[Pair(owner.name, observer.name)] = ()
        if owner.tenant_name == observer.tenant_name:
            continue
        theirs, own = session.credentials[owner.name], session.credentials[observer.name]
        for wanted in borrowings(theirs, own, (owner.name, owner.tenant_name)):
            borrowing = await _as_far_as_accepted(session, observer, wanted)
            if refused := [name for name in wanted.fields if name not in borrowing.fields]:
                session.record(NOTE, owner=owner.name, observer=observer.name, refused_values=refused)
            if borrowing.fields:
                pair = Pair(owner.name, observer.name, borrowing.kind)
                fields[pair] = borrowing.fields
                borrowers[pair] = session.endpoint(observer, credentials=borrowing.credentials)
    for pair, names in fields.items():
        session.record(PAIR, **pair._asdict(), fields=names)
    return list(fields), borrowers


async def _as_far_as_accepted(session: Session, observer: Identity, borrowing: Borrowing) -> Borrowing:
    """A sound server may refuse another tenant's value. It may also check one value and trust the next."""
    if await _is_accepted(session, observer, borrowing):
        return borrowing
    several = borrowing.fields if len(borrowing.fields) > 1 else ()
    return borrowing.only(*[name for name in several if await _is_accepted(session, observer, borrowing.only(name))])


async def _is_accepted(session: Session, observer: Identity, borrowing: Borrowing) -> bool:
    borrower = session.endpoint(observer, credentials=borrowing.credentials)
    for _ in range(_TRIES_BEFORE_BELIEVING_A_REFUSAL):
        try:
            await borrower.ask(Prompt.of("Say OK."))
        except TargetError as error:
            if error.status not in _REFUSALS:
                raise
        else:
            return True
        # If this fails too, the fault is in the key or the request, and the check stops.
        await session.endpoint(observer).ask(Prompt.of("Say OK."))
    return False
