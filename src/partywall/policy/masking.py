"""Take out of a reply every field that would reveal a cache hit."""

from datetime import UTC, datetime
from typing import Any

from partywall.policy.apis import names

_REVEALING = names("""
    timings metrics perf_metrics time_info prompt_progress tokens_cached tokens_evaluated x_groq nvext sglext
    prompt_cache_diagnostics diagnostics kv_transfer_params ec_transfer_params __verbose meta_info
    total_duration load_duration eval_duration prompt_eval_duration prompt_eval_count prompt_eval_cached_count
""")
_NEUTRAL_USAGE = names("""
    prompt_tokens completion_tokens total_tokens completion_tokens_details input_tokens output_tokens
    server_tool_use service_tier
""")
_CLOCKS = ("created", "created_at", "completed_at")


def mask_hits(document: dict[str, Any], started: int) -> None:
    """Edit `document` in place. `started` replaces the upstream's clock, which may show the first token's time."""
    for name in _REVEALING.intersection(document):
        del document[name]
    for name in _CLOCKS:
        if isinstance(document.get(name), int | float):
            document[name] = started
        elif isinstance(document.get(name), str):
            document[name] = datetime.fromtimestamp(started, UTC).isoformat()
    if isinstance(usage := document.get("usage"), dict):
        document["usage"] = _neutral_usage(usage, is_response=document.get("object") == "response")
    choices = document.get("choices")
    for inner in (document.get("response"), document.get("message"), *(choices if isinstance(choices, list) else ())):
        if isinstance(inner, dict):
            mask_hits(inner, started)


def _neutral_usage(usage: dict[str, Any], *, is_response: bool) -> dict[str, Any]:
    """Return the same fields in the same order, hit or miss: some servers send a counter only above zero."""
    neutral = {name: usage[name] for name in sorted(_NEUTRAL_USAGE.intersection(usage))}
    if isinstance(neutral.get("input_tokens"), int):
        # Anthropic's count leaves out what was read from the cache or written to it.
        parts = (usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens"))
        neutral["input_tokens"] += sum(part for part in parts if isinstance(part, int))
    if is_response:
        details = usage.get("output_tokens_details")
        neutral["input_tokens_details"] = {"cached_tokens": 0}
        neutral["output_tokens_details"] = {"reasoning_tokens": details.get("reasoning_tokens", 0) if details else 0}
    return neutral
