"""The kinds of observation that this check makes. Runs are stored in this form, so only add to it."""

ENGINE = "engine"
CONTROL = "gauge"
TRY = "try"
UNTRIED = "untried"
RECHECK = "recheck"
MEDIA = "media"

HITS_FOR_PROOF = 3
MEDIA_HITS_FOR_PROOF = 4
MEDIA_INPUTS = "one media id, two images"
REFUSALS = (400, 401, 403, 404, 415, 422, 500, 501)
"""How servers turn down an input that they do not take. Some chat templates raise, which comes back as 500."""
