"""Where engines and providers report cache hits and their own time."""

import re
from collections.abc import Mapping
from typing import Any

from partywall.wire.fields import counts, number, numbers_in, path_tree
from partywall.wire.messages import Reply

_CACHED = (
    "usage.prompt_tokens_details.cached_tokens",
    "usage.input_tokens_details.cached_tokens",
    "usage.cached_tokens",
    "usage.num_cached_tokens",
    "usage.cache_read_input_tokens",
    "usage.prompt_cache_hit_tokens",
    "x_groq.usage.prompt_tokens_details.cached_tokens",
    "x_groq.usage.dram_cached_tokens",
    "x_groq.usage.sram_cached_tokens",
    "timings.cache_n",
    "prompt_eval_cached_count",
)
_COMPUTED = ("usage.prompt_cache_miss_tokens", "timings.prompt_n", "prompt_eval_count")
_WRITTEN = (
    "usage.cache_creation_input_tokens",
    "usage.prompt_tokens_details.cache_write_tokens",
    "usage.prompt_tokens_details.created_cache_tokens",
    "usage.input_tokens_details.cache_write_tokens",
)
_TOTAL = ("usage.prompt_tokens", "usage.input_tokens", "prompt_eval_count")
_GENERATED = ("timings.predicted_n", "eval_count", "usage.output_tokens", "usage.completion_tokens")
# Each with the seconds in its unit; the closer to prefill time, the earlier.
_SERVER_TIME = (
    ("timings.prompt_ms", 1e-3),
    ("prompt_eval_duration", 1e-9),
    ("usage.prompt_time", 1.0),
    ("x_groq.usage.prompt_time", 1.0),
    ("metrics.time_to_first_token_ms", 1e-3),
)
_PATHS = path_tree(*_CACHED, *_COMPUTED, *_WRITTEN, *_TOTAL, *_GENERATED, *dict(_SERVER_TIME))
_BILLED_OUTPUT = (
    "usage.completion_tokens",
    "usage.output_tokens",
    "response.usage.output_tokens",
    "usage.outputTokens",
    "metadata.usage.outputTokens",
    "usageMetadata.candidatesTokenCount",
    "eval_count",
)
_DRAFTED = (
    "timings.draft_n",
    "usage.completion_tokens_details.accepted_prediction_tokens",
    "usage.completion_tokens_details.rejected_prediction_tokens",
)
_CACHED_HEADERS = ("fireworks-cached-prompt-tokens",)
_SERVER_TIME_HEADERS = (
    ("openai-processing-ms", 1e-3),
    ("fireworks-server-processing-time", 1.0),
    ("x-amzn-bedrock-invocation-latency", 1e-3),
    ("x-envoy-upstream-service-time", 1e-3),
)


def read_usage(document: Any, reply: Reply) -> None:
    """Take every known counter, and of those that disagree the one that shows most reuse."""
    found = numbers_in(document, _PATHS)
    if not found:
        return
    if cached := _counts(found, _CACHED):
        reply.cached_tokens = max(*cached, reply.cached_tokens or 0)
    if written := _counts(found, _WRITTEN):
        reply.written_tokens = max(*written, reply.written_tokens or 0)
    if computed := _counts(found, _COMPUTED):
        reply.computed_tokens = min(computed)
    for total in filter(None, _counts(found, _TOTAL)):
        reply.input_tokens = total
    for generated in _counts(found, _GENERATED):
        reply.output_tokens = generated
    for path, unit in _SERVER_TIME:
        if path in found:
            reply.server_seconds = found[path] * unit
            break


def _counts(found: dict[str, float], paths: tuple[str, ...]) -> list[int]:
    return [int(found[path]) for path in paths if path in found]


def bills_output(reply: Reply) -> bool:
    """Say whether the usage counts any output. A response cache may zero it, and keep the engine's timings."""
    return any(any(counts(document, *_BILLED_OUTPUT)) for document in reply.documents)


def drafted_tokens(reply: Reply) -> int:
    """Return how many tokens speculative decoding proposed."""
    return max((sum(counts(document, *_DRAFTED)) for document in reply.documents), default=0)


def read_headers(headers: Mapping[str, str], reply: Reply) -> None:
    """Take the counters and times in `headers`, whose names are in lower case."""
    reply.cached_tokens = max(counts(dict(headers), *_CACHED_HEADERS), default=None)
    for name, unit in _SERVER_TIME_HEADERS:
        if (value := number(headers.get(name))) is not None:
            reply.server_seconds = value * unit
            return
    if durations := re.findall(r"dur=(\d+(?:\.\d+)?)", headers.get("server-timing", "")):
        reply.server_seconds = number(max(map(float, durations)) / 1000)
