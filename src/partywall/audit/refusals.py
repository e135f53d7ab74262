"""Say what an HTTP error means."""

import re

from partywall.audit.errors import PromptTooLongError, TargetError
from partywall.wire.dialect import OUTPUT_LIMIT

_TOO_LONG = re.compile(
    r"context[ _-]?(length|size|window|limit)|too (long|large)|too many (input )?tokens|max\w*[ _]model[ _]len"
    r"|(maximum|max) (input|prompt|sequence|number of tokens)|exceeds? .{0,40}(context|tokens|length)|token limit",
    re.IGNORECASE,
)
# Google answers a bad key with 400.
_BAD_KEY = re.compile(r"API key (not valid|expired)", re.IGNORECASE)
_BAD_SIGNATURE = re.compile(r"signature|security token|credential should be scoped", re.IGNORECASE)
# These say "model" only in passing, so its name is not what is wrong.
_ABOUT_A_FIELD = re.compile(r"(with|on|for|by) this model|model returned|model does(n't| not) support", re.IGNORECASE)
_TRANSIENT = (408, 409, 424, 425, 429)


def refusal(status: int, message: str, *, url: str, caller: str, model: str | None = None) -> TargetError:
    """Explain the server's redacted `message`. Status 200 stands for an error inside a successful reply."""
    said = f"(HTTP {status}: {message})"
    if status == 413 or (status != 429 and _TOO_LONG.search(message)):
        remedy = "Set context_tokens to the model's limit, or give the server a longer context."
        return PromptTooLongError(f"{url} found the prompt too long {said}.", remedy, status=status)
    transient = status in _TRANSIENT or (status >= 500 and status != 501) or status == 200
    if status == 200:
        problem, remedy = f"{url} sent an error inside its reply ({message}).", "Check the server's log."
    elif 300 <= status < 400:
        problem = f"{url} redirects to {message} (HTTP {status}), which partywall does not follow."
        remedy = "If that address is yours, put it in url."
    elif status == 403 and _BAD_SIGNATURE.search(message):
        problem = f"{url} rejected the credentials of identity {caller} {said}."
        remedy = "Check that they have not expired. For AWS keys, also check aws_region and this machine's clock."
    elif status in (401, 403) or (status == 400 and _BAD_KEY.search(message)):
        problem = f"{url} rejected the key of identity {caller} {said}."
        remedy = "Check the variable in its api_key_env, and that the key may use this model."
    elif status == 429:
        problem = f"{url} is limiting identity {caller} {said}."
        remedy = "Set requests_per_second under [budget], or check the account's quota."
    elif model and status == 404 and "deployment for this resource" in message:
        problem, remedy = f"{url} has no such deployment {said}.", "Set model to the name of a deployment."
    elif status in (400, 422) and OUTPUT_LIMIT.search(message):
        problem = f"{url} refused the output limit {said}."
        remedy = "Put a limit that the model takes in body under [target], such as body = { max_tokens = 64 }."
    elif model and status in (400, 404, 422) and "model" in message.lower() and not _ABOUT_A_FIELD.search(message):
        problem, remedy = f"{url} refused the model {model} {said}.", "Set model to one that the server lists."
    elif status in (404, 405, 501):
        problem, remedy = f"{url} is not served {said}.", "Check url, and that the server speaks this api."
    elif transient:
        problem, remedy = f"{url} failed {said}.", "Check the server's log, then run again."
    else:
        problem, remedy = f"{url} refused the request {said}.", "Check api, and any body or headers that you set."
    return TargetError(problem, remedy, status=status, transient=transient)
