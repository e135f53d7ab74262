"""Each body field, decided once: those that an API defines, and those that are refused, with the reason.

The harmless fields that only one engine knows are in the catalogue. A dotted name is a member of an object.
"""

from partywall.policy.apis import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, OLLAMA, RESPONSES, SCORING, TOKENIZE, names

SAMPLING = names("top_k min_p typical_p repetition_penalty repeat_penalty min_tokens ignore_eos stop_token_ids")
CHOICES = names("frequency_penalty logit_bias logprobs max_tokens n presence_penalty seed stop")
COMMON = names("model stream stream_options temperature top_p user")
_GENERATING = SAMPLING | {"chat_template_kwargs"}
_CONVERSING = names("""
    client_metadata metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options
    prompt_cache_retention safety_identifier service_tier store tool_choice tools top_logprobs verbosity
""")
_CHAT = names("""
    messages audio function_call functions max_completion_tokens modalities prediction reasoning reasoning_effort
    response_format thinking web_search_options
""")
_RESPONSES = names("""
    input instructions access_programs background background_options context_management conversation image include
    max_output_tokens max_tool_calls multi_agent personality previous_response_id prompt reasoning storage_routing text
    truncation
""")
_MESSAGES = names("""
    model messages system max_tokens stream temperature top_p billing_policy cache_control compaction container
    context_management diagnostics fallback_credit_token fallbacks inference_geo mcp_servers metadata output_config
    output_format resumption server_timeout_minutes service_tier speed stop_sequences thinking thread tool_choice tools
""")
_SCORING = names("""
    model user query queries documents items texts text_1 text_2 data_1 data_2 top_n return_documents return_text
    instruct instruction max_tokens_per_query max_tokens_per_doc label_token_ids apply_softmax item_first temperature
    chat_template_kwargs
""")
_TOKENIZE = names("""
    model prompt content messages tools tool_choice response_format reasoning_effort chat_template_kwargs tokens
    add_special parse_special with_pieces return_token_strs
""")
FIELDS = {
    CHAT: COMMON | CHOICES | _CONVERSING | _GENERATING | _CHAT,
    COMPLETIONS: COMMON | CHOICES | _GENERATING | names("prompt best_of echo suffix"),
    RESPONSES: COMMON | _CONVERSING | _GENERATING | _RESPONSES,
    EMBEDDINGS: names("model input dimensions encoding_format user"),
    MESSAGES: _GENERATING | _MESSAGES,
    OLLAMA: names("model messages stream format tools options think truncate shift logprobs top_logprobs"),
    SCORING: _SCORING,
    TOKENIZE: _TOKENIZE,
}

OLLAMA_OPTIONS = names("""
    seed num_predict num_ctx top_k top_p min_p typical_p tfs_z temperature repeat_last_n repeat_penalty stop
    presence_penalty frequency_penalty penalize_newline mirostat mirostat_tau mirostat_eta
""")
TEMPLATE_SWITCHES = names("""
    enable_thinking thinking reasoning_effort thinking_effort thinking_budget reasoning_budget clear_thinking
    preserve_thinking keep_past_thinking truncate_history_thinking low_effort add_vision_id
""")
"""Beside a marker, `chat_template_kwargs` may hold only these, each with a number or one of SWITCH_WORDS."""
SWITCH_WORDS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

CLIENT_SALTS = ("cache_salt", "extra_key", "prompt_cache_isolation_key", "user_id")
"""These are taken out of the request. They only subdivide the caller's own partition."""
HINTS = names("keep_alive")
"""These are taken out unless the operator allows them. They act on everyone, and the reply is the same without them."""


def _by_name(reasons: dict[str, str]) -> dict[str, str]:
    return {name: reason for reason, listed in reasons.items() for name in listed.split()}


RESERVED = _by_name(
    {
        "it could choose another cache partition": """
            cache_salt extra_key prompt_cache_isolation_key nvext extra_body extra_headers extra_query
        """,
        "it chooses a slot, or how its cache is kept": "id_slot slot_id cache_prompt n_keep n_discard n_cache_reuse",
        "it chooses an adapter, which may be another tenant's": "lora lora_path lora_request",
        "it has the engine run the client's template or code": """
            chat_template chat_parser custom_logit_processor custom_params logits_processors vllm_xargs
        """,
        "it gives the engine a prompt that the policy cannot read": """
            prompt_embeds input_ids input_embeds prompt_token_ids prompt_token_ids_b64 previous_input_messages
            embed_overrides embed_override_token_id query_embed_overrides item_embed_overrides
        """,
        "it names a request, session or image in the engine, which may be another tenant's": """
            request_id rid session_id session_params conversation_params agent_hierarchy mm_content_hashes
        """,
        "it chooses a replica, or moves cache blocks between replicas": """
            kv_transfer_params ec_transfer_params disaggregated_params data_parallel_rank routed_dp_rank
            disagg_prefill_dp_rank bootstrap_host bootstrap_port bootstrap_room
        """,
        "it shows the engine's state": "return_progress verbose response_fields raw_output _debug_render_only",
    }
)
"""No setting allows these, at any depth of the body."""

UNSAFE_WITH_MARKER = _by_name(
    {
        "it could cut the marker off": "truncate_prompt_tokens truncation_side prompt_truncate_len options.num_keep",
        "a template could render it ahead of the marker": "documents",
        "the reply would spell out the marker": """
            enable_response_messages prompt_logprobs return_prompt_text return_token_ids return_token_offsets
            return_prompt_token_ids return_input_ids_in_sglext
        """,
    }
)
"""These pass where the backend knows them and a salt isolates the request."""

RESERVED_PARAMETERS = frozenset((*RESERVED, *UNSAFE_WITH_MARKER, *CLIENT_SALTS))
"""A server may read these from the query too, where no setting allows them."""

OPT_IN = _by_name(
    {
        "it puts a request ahead of other tenants'": "priority",
        "it changes how the engine fetches or processes media": """
            mm_processor_kwargs media_io_kwargs images_config video_config doc_split_options
        """,
        "it overrides the operator's watermark": "watermark watermarking",
        "it writes to the operator's metrics": "custom_labels",
        "it returns the model's or the cache's internals": """
            return_hidden_states return_pooled_hidden_states return_routed_experts routed_experts_start_len
            routed_experts_prompt_start return_weight_versions return_meta_info return_cached_tokens_details
            return_spec_tokens_details mm_payload return_mm_kwargs
        """,
        "it reloads the model for every tenant": """
            runner options.num_batch options.num_gpu options.main_gpu options.num_thread options.use_mmap
            options.use_mlock options.numa options.low_vram options.f16_kv options.logits_all options.vocab_only
            options.embedding_only options.draft_num_predict
        """,
    }
)
"""These leave the isolation whole, but are the operator's to allow."""
