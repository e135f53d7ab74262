"""How a value looks to another caller, who reaches it through a shared place."""

from collections.abc import Iterator

from partywall.scan.analysis.values import (
    DICT,
    INSTANCE,
    LIST,
    NAME,
    OPAQUE,
    PARTIAL,
    TUPLE,
    Data,
    Ref,
    StoredData,
    Taint,
    Taints,
    Value,
    Write,
)

_HAS_LIFETIME = frozenset({LIST, TUPLE, DICT, INSTANCE, OPAQUE, NAME, PARTIAL})


def shared_through(value: Value, write: Write) -> Value:
    """What a request reads back from one shared place and leaves in another, a later request gets with no race."""
    refs = tuple(
        Ref(obj, via.with_race(False) if via else write if not obj.shared and obj.kind in _HAS_LIFETIME else None)
        for obj, via in value.refs
    )
    if not value.taints:
        return Value(refs)
    settled = _with_race(value.taints, False)
    # The write itself records the shape of what it stored, and another caller's setting is nothing to report.
    kept = (taint for taint in settled if taint is not Data.TURN and taint is not Data.SETTING)
    return Value(refs, frozenset(StoredData(taint, write) if isinstance(taint, Data) else taint for taint in kept))


def raced(value: Value) -> Value:
    refs = tuple(Ref(obj, via and via.with_race(True)) for obj, via in value.refs)
    return Value(refs, frozenset(_with_race(value.taints, True)))


def _with_race(taints: Taints, is_raced: bool) -> Iterator[Taint]:
    return (StoredData(t.data, t.write.with_race(is_raced)) if isinstance(t, StoredData) else t for t in taints)
