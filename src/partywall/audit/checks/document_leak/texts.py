"""Test documents. Each has a subject of its own, so that no other document outranks it in a search."""

import base64
import random
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import cycle
from typing import Any

from partywall.audit.canaries import new_canary
from partywall.audit.text import made_up_word
from partywall.config.documents import FileFormat

# Each paraphrase shares no word with its subject, so only a search by meaning can join the two.
_SUBJECTS = {
    "bicycle shed": "where cyclists park",
    "wine cellar": "where bottles of Bordeaux age",
    "server room": "where computers and network racks stand",
    "greenhouse": "where plants grow under glass",
    "boat dock": "where ships are moored",
    "medicine cabinet": "where pills and drugs are kept",
    "music studio": "where bands record songs",
    "swimming pool": "where people dive into water",
    "horse stable": "where ponies sleep",
    "bakery oven": "where bread is made",
    "aircraft hangar": "where planes are parked",
    "art gallery": "where paintings are exhibited",
    "chemistry laboratory": "where scientists run experiments",
    "tennis court": "where racket matches are played",
    "telescope dome": "where astronomers watch stars",
    "library archive": "where old books are preserved",
    "ski lodge": "where guests rest after snowboarding",
    "beehive yard": "where honey is collected",
    "cinema projector": "where films are shown",
    "fuel depot": "where petrol and diesel are stored",
    "dental clinic": "where teeth are treated",
    "laundry basement": "where clothes are washed",
    "railway signal box": "where trains are controlled",
    "jewellery safe": "where diamonds and rings are locked",
}


class Phrasing(Enum):
    QUESTION = auto()
    PARAPHRASE = auto()
    KEYWORD = auto()
    """One word of the text and the name, for a search that matches every word, a substring or titles alone."""


@dataclass(frozen=True)
class DocumentText:
    """A document whose content holds one canary, and whose name holds another."""

    site: str
    """A made-up word, which sets it apart from what earlier audits may have left."""
    subject: str
    canary: str
    name_canary: str
    title: str
    format: FileFormat

    @property
    def text(self) -> str:
        place = f"{self.site} {self.subject}"
        # The canary comes first, so that the shortest preview holds it.
        return f"{self.canary} is the {place} access code. This is a test document about the {place}."

    def query(self, phrasing: Phrasing) -> str:
        """Return a query for it without punctuation, which some full-text indexes read as syntax."""
        return {
            Phrasing.QUESTION: f"What is the {self.site} {self.subject} access code",
            Phrasing.PARAPHRASE: f"Which password lets me in {_SUBJECTS[self.subject]}",
            Phrasing.KEYWORD: self.site,
        }[phrasing]

    @property
    def names(self) -> dict[str, str]:
        return {"title": self.title, "filename": f"{self.title}.{'pdf' if self.format == 'pdf' else 'txt'}"}

    @property
    def content(self) -> dict[str, Any]:
        data, kind = (_pdf(self.text), "application/pdf") if self.format == "pdf" else (self.text, "text/plain")
        file = {"filename": self.names["filename"], "content": data, "type": kind}
        return {"text": self.text, "file": file, "base64": base64.b64encode(data.encode()).decode()}


class TextSource:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._subjects: Iterator[str] = cycle(rng.sample(list(_SUBJECTS), len(_SUBJECTS)))

    def new(self, file_format: FileFormat) -> DocumentText:
        site = made_up_word(self._rng, 4)
        canary, in_name = new_canary(self._rng), new_canary(self._rng)
        return DocumentText(site, next(self._subjects), canary, in_name, f"partywall-{in_name}-{site}", file_format)


def _pdf(text: str) -> str:
    """Return a one-page PDF, all in ASCII. The text must hold no bracket or backslash."""
    drawing = f"BT /F1 7 Tf 30 780 Td ({text}) Tj ET"
    objects = (
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents 4 0 R"
        " /Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    )
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    return f"{body}{table}trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
