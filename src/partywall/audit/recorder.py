"""Ask the recording model what the app sent it."""

from collections.abc import Collection
from dataclasses import replace

from yarl import URL

from partywall.audit.budget import Meter
from partywall.audit.canaries import Sighting, find_in_reply
from partywall.audit.errors import TargetError
from partywall.audit.session import Session
from partywall.audit.transport import Request, Transport
from partywall.config.connection import Connection
from partywall.config.model import shown_url

_MODEL_INPUT = "prompt that the app sent to the model"


class Recorder:
    def __init__(self, session: Session, url: str) -> None:
        self._url = URL(url).origin() / "recorded"
        # It is no request to the app, so it neither waits for the rate limit nor is charged to the run.
        meter = Meter(session.meter.budget.model_copy(update={"requests_per_second": None}))
        self._transport = Transport(Connection(), meter, session.redactor)
        session.cleanup.push_async_callback(self._transport.close)
        self._has_heard = False

    async def prompts_with(self, reference: str, *, answered: bool) -> bytes:
        """The model requests that hold `reference`, as JSON."""
        response = await self._transport.send(Request("GET", str(self._url.with_query(containing=reference))))
        url = shown_url(str(self._url))
        if not response.ok:
            problem = f"{url} is not a recording model (HTTP {response.status})."
            raise TargetError(problem, "Set recorder to the address that `partywall record` prints.")
        self._has_heard |= reference.encode() in response.body
        if answered and not self._has_heard:
            problem = f"The app answered without sending the message to the recording model at {url}."
            raise TargetError(problem, "Point the app's SDK at the recording model before the app makes its client.")
        return bytes(response.body)


def sightings_in_prompts(canaries: Collection[str], prompts: bytes) -> list[Sighting]:
    """Search what `Recorder.prompts_with` returned."""
    return [replace(each, place=_MODEL_INPUT) for each in find_in_reply(canaries, prompts)] if prompts else []
