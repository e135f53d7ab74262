"""Turn the frames of WebSocket and Socket.IO connections into requests with replies."""

import json
import re
from dataclasses import dataclass, replace

from partywall.audit.bodies import as_event
from partywall.workflows.har.entries import Recorded
from partywall.workflows.har.request_bodies import parse_json

_SOCKET_IO_PACKET = re.compile(r"4([023])(?:(/[^,]*),?)?\d*(.*)", re.DOTALL)


@dataclass(eq=False)
class RecordedFrame(Recorded):
    """One frame as it was recorded, in either direction."""

    outgoing: bool = False

    @classmethod
    def of(cls, socket: Recorded, outgoing: bool, data: str, time: float) -> "RecordedFrame":
        return cls("FRAME", socket.url, text=data, started=time, socket=socket, outgoing=outgoing)


def socket_entries(recorded: list[Recorded]) -> list[Recorded]:
    """Each frame that was sent becomes an entry, and the frames that follow it become its reply."""
    entries: list[Recorded] = []
    latest: dict[Recorded, Recorded] = {}
    for entry in _join_socket_io(recorded):
        if not isinstance(entry, RecordedFrame) or not entry.socket:
            entries.append(entry)
            continue
        socket, event, data = entry.socket, None, entry.text
        if socket.protocol == "socketio":
            event, data = _socket_io_event(entry, socket)
            if event is None:
                continue
        if not entry.outgoing:
            asked = latest.get(socket, socket)
            asked.text += as_event(data.encode(errors="replace"), event).decode()
            asked.arrivals.append(entry.started)
        elif not re.fullmatch(r"\W*(type\W+)?(ping|pong|heartbeat)\b.{0,60}", data, re.IGNORECASE):
            body = parse_json(data) if data else None
            latest[socket] = Recorded("FRAME", socket.url, body=body, status=200, started=entry.started, event=event)
            latest[socket].socket, latest[socket].protocol = socket, socket.protocol
            entries.append(latest[socket])
    return entries


def _socket_io_event(frame: RecordedFrame, socket: Recorded) -> tuple[str | None, str]:
    packet = _SOCKET_IO_PACKET.fullmatch(frame.text)
    payload = parse_json(packet[3]) if packet else None
    if packet and packet[1] == "0" and frame.outgoing:
        socket.body, socket.event = payload or None, packet[2]
    if packet and packet[1] == "3" and isinstance(payload, list):
        payload = None if frame.outgoing else ["ack", *payload]
    if not packet or not isinstance(payload, list) or not payload:
        return None, ""
    name, *arguments = payload
    return str(name), json.dumps(arguments[0] if len(arguments) == 1 else arguments) if arguments else ""


def _join_socket_io(recorded: list[Recorded]) -> list[Recorded]:
    """Socket.IO begins by polling and may then move to a WebSocket. All of that is one connection."""
    entries: list[Recorded] = []
    sockets: dict[str, Recorded] = {}
    for entry in recorded:
        query = dict(entry.query)
        if "EIO" not in query:
            entries.append(entry)
            continue
        if entry.path not in sockets or ("sid" not in query and not isinstance(entry, RecordedFrame)):
            sockets[entry.path] = replace(entry, method="GET", protocol="socketio", text="", body=None, arrivals=[])
            entries.append(sockets[entry.path])
        socket = sockets[entry.path]
        if isinstance(entry, RecordedFrame):
            entries.append(replace(entry, socket=socket))
        elif entry.protocol == "http":
            outgoing = entry.method == "POST"
            packets = str(entry.body if outgoing else entry.text).split("\x1e")
            entries += [RecordedFrame.of(socket, outgoing, packet, entry.started) for packet in packets]
    return entries
