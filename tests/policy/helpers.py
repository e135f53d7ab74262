"""Drive the policy without a socket."""

import json

from partywall.policy.policy import Policy
from partywall.policy.routes import find_route
from tests.support.engines import KEYS
from tests.support.gateway import gateway_config, state_of

HELLO = [{"role": "user", "content": "hello"}]
BODIES = {
    "chat/completions": {"messages": HELLO},
    "completions": {"prompt": "hello"},
    "responses": {"input": "hello"},
    "messages": {"messages": HELLO, "max_tokens": 5},
    "embeddings": {"input": "hello"},
}


class Sender:
    """Sends requests through one configuration's policy. A path without a leading slash is below /v1."""

    def __init__(self, backend="generic", env=None, **settings):
        state = state_of(gateway_config("http://127.0.0.1:1/v1", backend, **settings), env)
        self.policy = Policy(state.settings, state.secrets)

    def caller(self, key=0, headers=None, peer="127.0.0.1", now=0):
        key = KEYS[key] if isinstance(key, int) else key
        sent = ({"authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        return self.policy.callers.authenticate(encoded(sent), peer, now)

    def forward(self, path="chat/completions", key=0, *, raw=None, headers=None, query="", **fields):
        raw = raw or json.dumps({"model": "m", **BODIES.get(path, BODIES["messages"]), **fields}).encode()
        route = find_route("POST", path if path.startswith("/") else f"/v1/{path}")
        caller = self.caller(key)
        prepared = self.policy.prepare(route, caller, raw)
        return self.policy.forward(route, caller, query, encoded(headers or {}), prepared)

    def body(self, *arguments, **fields):
        return json.loads(self.forward(*arguments, **fields).body)

    def marker(self, key=0):
        return self.body("completions", key, prompt="")["prompt"]


def encoded(headers):
    return {name.encode(): value.encode() for name, value in headers.items()}
