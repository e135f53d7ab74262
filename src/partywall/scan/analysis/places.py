"""Decide which object to name when a caller's data is written somewhere shared."""

from collections.abc import Hashable

from partywall.scan import ir
from partywall.scan.analysis.values import (
    BY_TEXT,
    CHOICE,
    CONSTANT,
    DICT,
    INSTANCE,
    ITEMS,
    LIST,
    NAME,
    PARTS,
    UNKNOWN,
    Cause,
    Obj,
    Place,
    Ref,
    Value,
    is_none,
    is_service,
    root_of,
)
from partywall.scan.sources import Site

_MUTABLE = (LIST, DICT)


class Places:
    def __init__(self) -> None:
        self.declared: dict[tuple[Obj, Hashable], Site] = {}
        """Where each variable or attribute was first bound at start-up."""
        self.private: set[Obj] = set()
        """Objects that are kept in a session or under a caller's key."""
        self.templates: dict[Obj, Site] = {}
        """Shared containers that were put there without being copied."""
        self.handler_instances: set[Obj] = set()
        """Instances whose own methods are entry points. Making one of those for each caller is no remedy."""
        self.by_id: dict[Obj, Place] = {}
        """Conversations and collections that a library files under an id which callers have in common."""
        self._known: dict[tuple[Obj, Hashable], Place] = {}

    def of_write(self, holder: Ref, key: Hashable, value: Value, site: Site) -> Place:
        if holder.via and not holder.obj.shared:
            place = holder.via.place
            return place._replace(library=holder.obj.library) if holder.obj.library and not place.library else place
        if key in (ITEMS, BY_TEXT) or holder.obj in self.by_id:
            return self.of_object(holder.obj)
        place = self._known.get((holder.obj, key)) or self._of_variable(holder.obj, key, value, site)
        # Emptying a variable says nothing of what it holds.
        if value.taints or any(ref.obj.kind is not CONSTANT for ref in value.refs):
            self._known[holder.obj, key] = place
        return place

    def of_id(self, holder: Obj, key: Hashable, place: Place) -> Place:
        """Many lines may spell out one id. The first to store under it stands for them all."""
        related = (("store", holder.site),) if holder.label else ()
        return self._known.setdefault((holder, key), place._replace(related=place.related + related))

    def of_object(self, obj: Obj) -> Place:
        if obj in self.by_id:
            return self.by_id[obj]
        if obj.owner and obj.owner.kind is LIST and obj not in self.templates:
            return self.of_object(obj.owner)
        outer = self._outermost(obj)
        name = obj.label if outer is obj else f"{outer.label or outer.name}.{obj.label}"
        cause, related = Cause.PROCESS, [] if outer is obj else [("holds", obj.site)]
        if obj.cause:
            cause = obj.cause[0]
            related += [("cached", obj.cause[1])] if cause is Cause.CACHE else []
        elif obj in self.templates:
            cause = Cause.TEMPLATE
            related.append(("aliased", self.templates[obj]))
        elif obj.kind in _MUTABLE and obj.label.isupper() and not obj.owner:
            cause = cause if _starts_empty(obj.site.node) else Cause.TEMPLATE
        return Place(cause, outer.site, name or obj.name.rpartition(".")[2], obj.library, tuple(related))

    def _outermost(self, obj: Obj) -> Obj:
        seen = {obj}
        while (
            (owner := obj.owner)
            and owner.kind is INSTANCE
            and owner not in self.handler_instances
            and owner not in seen
        ):
            obj = owner
            seen.add(obj)
        return obj

    def _of_variable(self, holder: Obj, key: Hashable, value: Value, site: Site) -> Place:
        if holder.owner and holder.owner.kind is LIST:
            return self.of_object(holder)
        name = key if isinstance(key, str) else holder.label
        declared = self.declared.get((holder, key))
        first = [ref.obj for ref in holder.slots.get(key, UNKNOWN).refs if not is_none(ref.obj)]
        if not holder.cause and any(ref.obj in self.private for ref in value.refs):
            return Place(Cause.POINTER, declared or site, name)
        if first and first[0].shared and first[0].kind not in (CONSTANT, NAME):
            return self.of_object(_store_in(first[0]) or first[0])
        made = next(filter(None, (_store_in(ref.obj) for ref in value.refs)), None)
        if made in self.by_id:
            return self.by_id[made]
        made = made or next((obj for obj in value.objects(INSTANCE) if is_service(obj)), None)
        if holder.kind is INSTANCE and holder not in self.handler_instances:
            place = self.of_object(holder)
            related = (*place.related, ("holds", declared or site))
            return place._replace(name=f"{place.name}.{name}", library=made.library if made else None, related=related)
        cause = Cause.CACHE if key is CHOICE else holder.cause[0] if holder.cause else Cause.PROCESS
        if made:
            related = (("kept", declared or holder.site),) if declared or holder.kind is DICT else ()
            return Place(cause, made.site, name, made.library, related)
        if holder.kind in _MUTABLE:
            place = self.of_object(holder)
            return place._replace(name=f"{place.name}[{key!r}]") if isinstance(key, str) else place
        return Place(cause, declared or site, name)


def _starts_empty(node: ir.Node) -> bool:
    if isinstance(node, ir.Call):
        return not node.arguments or ir.dotted(node).endswith("defaultdict")
    return not (node.items if isinstance(node, ir.Items) else node.entries if isinstance(node, ir.Record) else True)


def _store_in(obj: Obj) -> Obj | None:
    """The library object that does the remembering: this one, or one that it was built from."""
    obj = root_of(Ref(obj)).obj
    parts = [obj, *(ref.obj for ref in obj.slots.get(PARTS, UNKNOWN).refs)]
    stores = [part for part in parts if part.library]
    return min(stores, key=lambda part: bool(part.library and part.library.keeps == "documents"), default=None)
