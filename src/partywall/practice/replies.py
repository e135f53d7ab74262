"""Write a reply in the shape of any API, whole or as a stream."""

import json
import re
import secrets
import struct
import time
import zlib
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
_TEXT_HEADER = 7
_FRAMING_BYTES = 16


@dataclass(frozen=True)
class Answer:
    model: str
    text: str
    prompt_tokens: int
    cached_tokens: int | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    seconds: float = 0.0
    """The server's own time, where an API reports it."""

    @property
    def pieces(self) -> list[str]:
        return re.findall(r"\s*\S+\s*", self.text) or [self.text]


@dataclass(frozen=True)
class Stream:
    content_type: str
    opening: list[bytes]
    """What real servers send before the prefill."""
    rest: list[bytes]

    @property
    def body(self) -> bytes:
        return b"".join([*self.opening, *self.rest])


def whole(api: str, answer: Answer) -> Json:
    if api == "openai-responses":
        return _response(answer, "completed")
    if api == "anthropic":
        return _message(answer, [{"type": "text", "text": answer.text}], "end_turn")
    if api == "ollama":
        return _ollama(answer, answer.text, done=True)
    if api == "gemini":
        return _gemini(answer, answer.text, done=True)
    if api == "bedrock":
        said = {"role": "assistant", "content": [{"text": answer.text}]}
        return {"output": {"message": said}, "stopReason": "end_turn"} | _converse_metadata(answer)
    if api == "openai-embeddings":
        data = [{"object": "embedding", "index": 0, "embedding": [0.6, 0.8]}]
        return {"object": "list", "model": answer.model, "data": data, "usage": _usage(answer)}
    if api == "openai-completions":
        return _choice(answer, "text_completion", {"text": answer.text}, "stop") | {"usage": _usage(answer)}
    message = {"message": {"role": "assistant", "content": answer.text}}
    return _choice(answer, "chat.completion", message, "stop") | {"usage": _usage(answer)}


def streamed(api: str, answer: Answer, *, with_usage: bool = True) -> Stream:
    if api == "ollama":
        lines = [_ollama(answer, piece, done=False) for piece in answer.pieces] + [_ollama(answer, "", done=True)]
        return Stream("application/x-ndjson", [], [json.dumps(line).encode() + b"\n" for line in lines])
    if api == "gemini":
        *early, last = answer.pieces
        events = [*(_gemini(answer, piece, done=False) for piece in early), _gemini(answer, last, done=True)]
        return Stream("text/event-stream", [], [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events])
    if api == "bedrock":
        chunks = [aws_frame(kind, payload) for kind, payload in _converse_events(answer)]
        return Stream("application/vnd.amazon.eventstream", chunks[:1], chunks[1:])
    if api in ("anthropic", "openai-responses"):
        return named_events(_message_events(answer) if api == "anthropic" else _response_events(answer))
    chat = api == "openai-chat"
    kind = "chat.completion.chunk" if chat else "text_completion"
    deltas: list[Json] = [{"delta": {"role": "assistant", "content": ""}} if chat else {"text": ""}]
    deltas += [{"delta": {"content": piece}} if chat else {"text": piece} for piece in answer.pieces]
    events = [_choice(answer, kind, delta, None) for delta in deltas]
    events.append(_choice(answer, kind, {"delta": {}} if chat else {"text": ""}, "stop"))
    if with_usage:
        events.append(events[-1] | {"choices": [], "usage": _usage(answer)})
    return unnamed_events(events)


def named_events(events: list[Json]) -> Stream:
    chunks = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    return Stream("text/event-stream", chunks[:1], chunks[1:])


def unnamed_events(events: list[Json]) -> Stream:
    chunks = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
    return Stream("text/event-stream", chunks[:1], [*chunks[1:], b"data: [DONE]\n\n"])


def error(message: str, api: str = "openai-chat", status: int = 400) -> Json:
    if api == "gemini":
        return {"error": {"code": status, "message": message}}
    if api == "bedrock":
        return {"message": message}
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def aws_frame(kind: str, payload: Json) -> bytes:
    """One message of AWS's binary event stream."""
    message_type = "exception" if kind.endswith("Exception") else "event"
    fields = {f":{message_type}-type": kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), _TEXT_HEADER, len(value)) + value.encode()
        for name, value in fields.items()
    )
    content = headers + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(content) + _FRAMING_BYTES, len(headers))
    frame = prelude + zlib.crc32(prelude).to_bytes(4) + content
    return frame + zlib.crc32(frame).to_bytes(4)


def _gemini(answer: Answer, text: str, *, done: bool) -> Json:
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}} | ({"finishReason": "STOP"} if done else {})
    usage = {"promptTokenCount": answer.prompt_tokens, "candidatesTokenCount": len(answer.pieces)}
    usage["totalTokenCount"] = sum(usage.values())
    if done and answer.cached_tokens:
        usage["cachedContentTokenCount"] = answer.cached_tokens
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": answer.model, "responseId": answer.id}


def _converse_metadata(answer: Answer) -> Json:
    usage = {"inputTokens": answer.prompt_tokens - (answer.cached_tokens or 0), "outputTokens": len(answer.pieces)}
    if answer.cached_tokens is not None:
        usage["cacheReadInputTokens"] = answer.cached_tokens
    metrics = {"latencyMs": round(answer.seconds * 1000)}
    return {"usage": usage | {"totalTokens": sum(usage.values())}, "metrics": metrics}


def _converse_events(answer: Answer) -> list[tuple[str, Json]]:
    return [
        ("messageStart", {"role": "assistant"}),
        *(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}}) for piece in answer.pieces),
        ("contentBlockStop", {"contentBlockIndex": 0}),
        ("messageStop", {"stopReason": "end_turn"}),
        ("metadata", _converse_metadata(answer)),
    ]


def _cached(answer: Answer, name: str) -> Json:
    return {} if answer.cached_tokens is None else {name: {"cached_tokens": answer.cached_tokens}}


def _usage(answer: Answer, prompt: str = "prompt", output: str = "completion") -> Json:
    counts = {f"{prompt}_tokens": answer.prompt_tokens, f"{output}_tokens": len(answer.pieces)}
    return counts | {"total_tokens": sum(counts.values())} | _cached(answer, f"{prompt}_tokens_details")


def _choice(answer: Answer, kind: str, content: Json, finish_reason: str | None) -> Json:
    head = {"id": f"chatcmpl-{answer.id}", "object": kind, "created": int(time.time()), "model": answer.model}
    return head | {"choices": [{"index": 0, "finish_reason": finish_reason} | content]}


def _ollama(answer: Answer, text: str, *, done: bool) -> Json:
    line = {"model": answer.model, "message": {"role": "assistant", "content": text}, "done": done}
    return line | ({"prompt_eval_count": answer.prompt_tokens} if done else {})


def _message(answer: Answer, content: list[Json], stop_reason: str | None) -> Json:
    usage = {"input_tokens": answer.prompt_tokens - (answer.cached_tokens or 0), "output_tokens": len(answer.pieces)}
    if answer.cached_tokens is not None:
        usage["cache_read_input_tokens"] = answer.cached_tokens
    head = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant", "model": answer.model}
    return head | {"content": content, "stop_reason": stop_reason, "stop_sequence": None, "usage": usage}


def _message_events(answer: Answer) -> list[Json]:
    deltas = ({"type": "text_delta", "text": piece} for piece in answer.pieces)
    ending = {"stop_reason": "end_turn", "stop_sequence": None}
    return [
        {"type": "message_start", "message": _message(answer, [], None)},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": len(answer.pieces)}},
        {"type": "message_stop"},
    ]


def _response(answer: Answer, status: str) -> Json:
    head = {"id": f"resp_{answer.id}", "object": "response", "created_at": int(time.time()), "model": answer.model}
    if status != "completed":
        return head | {"status": status, "output": []}
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    item = {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "status": status, "content": [part]}
    return head | {"status": status, "output": [item], "usage": _usage(answer, "input", "output")}


def _response_events(answer: Answer) -> list[Json]:
    response = _response(answer, "completed")
    item = response["output"][0]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: list[Json] = [
        {"type": "response.created", "response": _response(answer, "in_progress")},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": item["content"][0] | {"text": ""}},
        *({"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []} for piece in answer.pieces),
        {"type": "response.output_text.done", **place, "text": answer.text, "logprobs": []},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]
