"""Gradio's components, which fill a handler's parameters."""

from dataclasses import dataclass

from partywall.scan import ir
from partywall.scan.analysis.arguments import CallArguments, opaque
from partywall.scan.analysis.containers import Containers
from partywall.scan.analysis.interpreter import AnalysisPart
from partywall.scan.analysis.keys import constants_in, input_named
from partywall.scan.analysis.values import INSTANCE, LIST, OPAQUE, OWN, PARTS, UNKNOWN, Data, Obj, Ref, Value, tainted
from partywall.scan.sources import Site

_Listed = tuple[Ref, ...]
DATA_BY_TYPE = dict.fromkeys(("File", "Files", "UploadButton", "PDF", "UploadFile"), Data.UPLOAD)
DATA_BY_TYPE |= dict.fromkeys(("Dropdown", "Radio", "Slider", "Checkbox", "Number", "bool", "float"), Data.SETTING)


@dataclass
class Components(AnalysisPart):
    _containers: Containers

    def __post_init__(self) -> None:
        super().__post_init__()
        self._outputs: set[Obj] = set()
        self._set_on_load: set[Obj] = set()

    def of_event(self, event: str, arguments: CallArguments, site: Site) -> tuple[_Listed | None, _Listed]:
        """The components that an event passes to its handler, if they are all known, and those that it fills."""
        return self._inputs_of(event, arguments, site), self._listed_if_complete(arguments.get(2, "outputs"))

    def _inputs_of(self, event: str, arguments: CallArguments, site: Site) -> _Listed | None:
        outputs = {ref.obj for ref in self._listed(arguments.get(2, "outputs"))}
        self._outputs |= outputs
        if "load" in event.split(".") or "triggers" in arguments.named or event.endswith(".on"):
            self._set_on_load |= outputs
        if event.endswith("ChatInterface"):
            extra = self._listed_if_complete(arguments.named.get("additional_inputs", UNKNOWN))
            message_and_history = (Ref(opaque(site, "", shared=True)),) * 2
            return message_and_history + extra if extra else None
        listed = self._listed_if_complete(arguments.get(1, "inputs"))
        is_gradio = any(obj.name.startswith("gradio") for obj, _ in listed) or "inputs" in arguments.named
        is_named = all(isinstance(obj.detail, str) for obj, _ in listed) and len(arguments.positional) > 2
        return listed if listed and (is_gradio or is_named) else None

    def fill(self, outputs: _Listed, result: Value, site: Site) -> None:
        """Each State keeps the objects that a handler returns for it, for that caller."""
        for position, state in enumerate(outputs):
            if state.obj.name.endswith("State"):
                value = self._containers.element(result, position) if len(outputs) > 1 else result
                self._heap.store(state, OWN, _with_behaviour(value), site)

    def _listed(self, value: Value) -> _Listed:
        return self._containers.iterate(value).refs if value.may_be(LIST) else value.refs

    def _listed_if_complete(self, value: Value) -> _Listed:
        listed, nodes = self._listed(value), [obj.site.node for obj in value.objects(LIST)]
        return listed if all(isinstance(node, ir.Items) and len(node.items) == len(listed) for node in nodes) else ()

    def value_of(self, component: Obj, parameter: str) -> Value:
        typed = self._typed_into(component, parameter)
        if component.kind is not OPAQUE or not component.name.endswith("State"):
            return typed
        first = self._containers.copy(_with_behaviour(component.detail.get(0, "value")), component.site, deep=True)
        return typed.join(first).join(self._heap.load(Ref(component), OWN) or UNKNOWN)

    def _typed_into(self, component: Obj, parameter: str) -> Value:
        kind, named = component.name.rpartition(".")[2], input_named(parameter)
        if named is not Data.IDENTITY:
            return tainted(DATA_BY_TYPE.get(kind, named))
        first = component.detail.get(0, "value", "default_value") if component.kind is OPAQUE else UNKNOWN
        constants = constants_in(first)
        # A literal that some handler replaces is a placeholder, but an id made at start-up is meant to be used.
        is_replaced = component in (self._set_on_load if constants.may_be(OPAQUE) else self._outputs)
        if is_replaced or not constants.refs:
            return tainted(named)
        # Gradio copies a State's first value to each session. A box only suggests its own.
        return constants if kind.endswith("State") else constants.join(tainted(named))


def _with_behaviour(value: Value) -> Value:
    """The objects whose methods are worth following. Gradio keeps anything else as plain data."""
    return Value(
        tuple(ref for ref in value.refs if ref.obj.kind is INSTANCE or ref.obj.library or PARTS in ref.obj.slots)
    )
