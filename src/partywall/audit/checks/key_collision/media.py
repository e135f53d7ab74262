"""Does an image id that one tenant has used bring up that tenant's image for another?"""

import base64
import random
import struct
import zlib
from dataclasses import dataclass

from partywall.audit.cache.sender import reading_of
from partywall.audit.canaries import find_in_reply, new_canary
from partywall.audit.checks.key_collision.control import OwnHits
from partywall.audit.checks.key_collision.inputs import UNITS, InputWriter
from partywall.audit.checks.key_collision.observations import (
    MEDIA,
    MEDIA_HITS_FOR_PROOF,
    MEDIA_INPUTS,
    REFUSALS,
    UNTRIED,
)
from partywall.audit.endpoint import Endpoint, Exchange
from partywall.audit.errors import TargetError
from partywall.audit.pairs import across_tenants
from partywall.audit.session import Session
from partywall.audit.text import random_hex
from partywall.wire.messages import Prompt

_QUESTION = "What colour is the image? Answer in one word."
_OUTPUT_TOKENS = 16
_LONGEST_TEXT_TOKENS = 2000


@dataclass(frozen=True)
class Image:
    canary: str
    url: str


def png(width: int, height: int, colour: tuple[int, int, int], comment: str) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + bytes(colour) * width) * height))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"tEXt", f"Comment\0{comment}".encode()) + pixels + chunk(b"IEND", b"")


def _images(rng: random.Random) -> list[Image]:
    """The images differ in colour, which shows in the answer, and in size, which shows in the token count."""
    dim = [rng.randrange(40) for _ in range(4)]
    shapes = ((64, 64, (255, dim[0], dim[1])), (256, 160, (dim[2], dim[3], 255)))
    return [
        Image(canary, "data:image/png;base64," + base64.b64encode(png(*shape, canary)).decode())
        for shape in shapes
        for canary in [new_canary(rng)]
    ]


async def try_media(session: Session, hits: OwnHits | None) -> None:
    if session.case.target.api != "openai-chat":
        session.record(UNTRIED, trap=MEDIA_INPUTS, why="only openai-chat has media ids")
        return
    session.progress(MEDIA_INPUTS)
    # New endpoints give up sooner on an error, and a server without vision may answer with HTTP 500.
    identities = {identity.name: identity for identity in session.case.identities}
    owner, observer = (session.endpoint(identities[name]) for name in across_tenants(session.case.identities)[0])
    # Where a hit takes several primings, the last request could hit for that reason alone.
    usable = hits and hits.by_counter and hits.setup.primings == 1 and hits.setup.tokens <= _LONGEST_TEXT_TOKENS
    for number in range(MEDIA_HITS_FOR_PROOF):
        trial = _MediaTrial(session, hits if usable else None)
        try:
            signs, telling = await trial.run(owner, observer)
        except TargetError as error:
            hung_up = error.status is None and error.transient
            if number or trial.answered or not (hung_up or error.status in REFUSALS):
                raise
            if hung_up:
                # A server that expects only text may crash on an image. If text fails too, it is down instead.
                await observer.ask(Prompt.of(_QUESTION), stream=session.case.target.must_stream)
            how = "got no reply" if hung_up else f"was refused with HTTP {error.status}"
            session.record(UNTRIED, trap=MEDIA_INPUTS, why=f"an image with an id {how}")
            return
        session.record(MEDIA, owner=owner.name, observer=observer.name, signs=signs, telling=telling)
        if not signs:
            return


class _MediaTrial:
    def __init__(self, session: Session, hits: OwnHits | None) -> None:
        self.answered = False
        self._session = session
        self._hits = hits
        write = InputWriter(session.random, hits.unit_words if hits else 0)
        self._text = f"{write.nonce} {write.units(UNITS)}\n{_QUESTION}"

    async def run(self, owner: Endpoint, observer: Endpoint) -> tuple[list[str], bool]:
        """Returns the signs of a collision, and whether one could have shown, against the observer's own requests."""
        rng = self._session.random
        (red, blue), (secret, probe_image) = _images(rng), _images(rng)
        as_red, as_blue = [await self._show(observer, image, random_hex(rng, 32)) for image in (red, blue)]
        shared_id = random_hex(rng, 32)
        owners = await self._show(owner, secret, shared_id)
        probe = await self._show(observer, probe_image, shared_id)
        views: dict[str, list[object]] = {
            "answer": [each.reply.text for each in (as_red, as_blue, owners, probe)],
            "token count": [each.reply.input_tokens for each in (as_red, as_blue, owners, probe)],
        }
        telling = {name: view for name, view in views.items() if view[0] != view[1]}
        signs = [name for name, (red, blue, theirs, got) in telling.items() if got != blue and got in (red, theirs)]
        if find_in_reply([secret.canary], probe.body):
            signs.append("canary")
        counts = bool(self._hits and not self._hits.classifier.is_hit(reading_of(as_blue)))
        if self._hits and counts and not probe.retried and self._hits.classifier.is_hit(reading_of(probe)):
            signs.append("counter")
        return signs, bool(telling) or counts

    async def _show(self, endpoint: Endpoint, image: Image, media_id: str) -> Exchange:
        picture = {"type": "image_url", "image_url": {"url": image.url}, "uuid": media_id}
        body = {"messages": [{"role": "user", "content": [picture, {"type": "text", "text": self._text}]}]}
        prompt = Prompt.of(self._text, _OUTPUT_TOKENS, temperature=0)
        exchange = await endpoint.ask(prompt, stream=self._session.case.target.must_stream, body=body)
        self.answered = True
        return exchange
