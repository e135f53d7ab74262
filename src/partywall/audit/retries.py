"""How long to wait before a failed request is tried again."""

import asyncio
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from partywall.audit.budget import Meter
from partywall.audit.errors import TargetError
from partywall.wire.fields import number

_RETRY_DELAY = re.compile(rb'"retryDelay"\s*:\s*"([\d.]{1,20})s"')


async def back_off(error: TargetError, failures: int, asked: float | None, meter: Meter, longest: float) -> float:
    """Wait as long as the server `asked`, or else longer after each failure. Raise `error` if that is too long."""
    wait = 0.1 * 2**failures if asked is None else asked
    if wait > min(meter.seconds_left, longest):
        problem = f"{error.problem} The next try would be in {wait:.0f} s, longer than this run can wait."
        raise TargetError(problem, error.remedy, status=error.status) from None
    await asyncio.sleep(wait)
    return wait


def retry_after(headers: Mapping[str, str], body: bytes = b"") -> float | None:
    if in_body := _RETRY_DELAY.search(body):
        return number(in_body[1].decode())
    if (milliseconds := number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after", "")
    if (seconds := number(value)) is not None:
        return seconds
    try:
        when = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
