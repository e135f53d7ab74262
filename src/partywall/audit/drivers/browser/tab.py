"""One conversation in one tab: find its text box, type, and wait for the answer."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from playwright.async_api import BrowserContext, Error, Locator, Page

from partywall.audit.drivers.browser.page_text import looks_complete, new_lines
from partywall.audit.drivers.browser.traffic import PageTraffic
from partywall.audit.errors import TargetError
from partywall.config.browser import BrowserSettings, PageAction
from partywall.config.templates import fill_text

_POLL_SECONDS = 0.1
_IDLE_SECONDS = 8
_SHORT_ANSWER_FACTOR = 6
_BOXES = "textarea, [contenteditable=true], [contenteditable=''], input[type=text], input:not([type])"
_BUSY = (
    "[aria-busy=true], [data-test-script-state=running], button[aria-label^=stop i], button[id^=stop i], .stop-button"
)
_BEST_BOX = """boxes => {
  const scores = boxes.map(box => {
    const says = [box.placeholder, box.id, box.name, box.ariaLabel, box.dataset.testid].join(" ");
    if (box.disabled || box.readOnly || !box.checkVisibility({visibilityProperty: true})) return -1;
    if (box.ariaHidden === "true" || box.role === "combobox" || !box.offsetWidth) return -1;
    return 10 + 4 * /messag|ask|chat|prompt|question|say|type/i.test(says) + 2 * (box.tagName !== "INPUT")
      - 8 * /search|filter|system|key|user.?name|e-?mail/i.test(says) + box.getBoundingClientRect().top / 1e4;
  });
  return Math.max(-1, ...scores) < 0 ? -1 : scores.indexOf(Math.max(...scores));
}"""
_CLICK_NEAREST_BUTTON = """box => {
  for (let around = box.parentElement; around; around = around.parentElement) {
    const buttons = [...around.querySelectorAll("button, input[type=submit]")].filter(each => each.checkVisibility());
    const says = each => [each.innerText, each.value, each.ariaLabel, each.id, each.title, each.className].join(" ");
    const button = buttons.find(each => /send|submit|\\bask\\b/i.test(says(each)))
      ?? buttons.find(each => box.form && each.form === box.form && each.type === "submit");
    if (button) return button.click();
  }
}"""
_TEXT = """() => {
  const inside = root => [...root.querySelectorAll("*")].flatMap(each => each.shadowRoot
    ? [...[...each.shadowRoot.children].map(child => child.innerText), ...inside(each.shadowRoot)] : []);
  return [document.body?.innerText ?? "", ...inside(document)].join("\\n");
}"""
_HOLDS_TEXT = "(box, text) => (box.value ?? box.innerText).includes(text)"


class Tab:
    def __init__(self, page: Page, traffic: PageTraffic, settings: BrowserSettings, timeout: float) -> None:
        self.page, self.traffic = page, traffic
        self._settings, self._timeout = settings, timeout

    @classmethod
    async def open(cls, context: BrowserContext, settings: BrowserSettings, timeout_seconds: float) -> "Tab":
        page = await context.new_page()
        page.set_default_timeout(min(timeout_seconds, 30) * 1000)
        traffic = PageTraffic(await context.new_cdp_session(page))
        await traffic.listen()
        return cls(page, traffic, settings, timeout_seconds)

    async def load(self, url: str) -> None:
        response = await self.page.goto(url, wait_until="load", timeout=self._timeout * 1000)
        if response and response.status >= 400:
            remedy = "Check url under [app], and the identity's key or browser_state."
            raise TargetError(f"The page answered {response.status}.", remedy, status=response.status)

    async def act(self, actions: Sequence[PageAction], values: Mapping[str, Any]) -> None:
        began = time.monotonic()
        for action in actions:
            element = self.page.locator(action.click or action.fill or "").first
            await (element.click() if action.click else element.fill(fill_text(action.text, values)))
        if actions:
            await self.settle(began)

    async def sign_in(self, name: str, password: str) -> None:
        """Fill in a form that asks for a name and a password."""
        began, secret = time.monotonic(), self.page.locator("input[type=password]:visible").first
        await secret.fill(password)
        names = self.page.locator("input[type=email]:visible, input[type=text]:visible, input:not([type]):visible")
        if name and await names.count():
            await names.first.fill(name)
        await secret.press("Enter")
        await secret.wait_for(state="hidden")
        await self.settle(began)

    async def settle(self, since: float) -> str:
        """Wait until the page stops changing, or has had long enough, and return its text."""
        text, changed, deadline = "", time.monotonic(), time.monotonic() + _IDLE_SECONDS
        while time.monotonic() < deadline:
            now = await self.text()
            if now != text or self.traffic.is_waiting(since) or await self._is_busy():
                text, changed = now, time.monotonic()
            elif time.monotonic() - changed >= self._settings.quiet_seconds / 2:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return text

    async def text(self, selector: str | None = None) -> str:
        texts: list[str] = []
        for frame in self.page.frames:
            # A frame that is navigating has no text yet.
            with suppress(Error):
                texts += await frame.locator(selector).all_inner_texts() if selector else [await frame.evaluate(_TEXT)]
        return "\n".join(texts)

    async def box(self) -> Locator:
        began = time.monotonic()
        while time.monotonic() - began < self._timeout:
            with suppress(Error):
                asks_password = await self.page.locator("input[type=password]:visible").count()
                for frame in self.page.frames:
                    boxes = frame.locator(self._settings.box or ("textarea" if asks_password else _BOXES))
                    if (best := await boxes.evaluate_all(_BEST_BOX)) >= 0:
                        return boxes.nth(best)
                if asks_password:
                    remedy = "Give each identity a browser_state, or a username and password in values_env."
                    raise TargetError("The page asks for a password.", remedy, status=401)
            last_sign = max(began, self.traffic.last_received, self.traffic.last_sent)
            if time.monotonic() - last_sign > _IDLE_SECONDS and not await self._is_busy():
                break
            await asyncio.sleep(_POLL_SECONDS)
        remedy = "Set box or start under [app.browser], or give each identity a browser_state."
        raise TargetError("The page shows no text box.", self._with_blocked_hosts(remedy), status=404)

    async def send(self, message: str, on_sent: Callable[[], None]) -> str:
        box, settings = await self.box(), self._settings
        before = await self.text(settings.answer)
        await box.fill(message)
        began, self.traffic.refusal, self.traffic.largest_sent = time.monotonic(), None, 0
        await (self.page.locator(settings.send).first.click() if settings.send else box.press("Enter"))
        on_sent()
        if not settings.send and not await self._has_left(box, message):
            await box.fill(message)
            await box.evaluate(_CLICK_NEAREST_BUTTON)
        return await self._answer(before, "" if settings.answer else message, began)

    async def _has_left(self, box: Locator, message: str) -> bool:
        for _ in range(10):
            if self.traffic.largest_sent >= len(message) or not await box.count():
                return True
            if not await box.evaluate(_HOLDS_TEXT, message):
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _answer(self, before: str, message: str, began: float) -> str:
        lines: list[str] = []
        changed = began
        while time.monotonic() - began < self._timeout:
            now = new_lines(before, await self.text(self._settings.answer), message)
            if now != lines or self.traffic.is_waiting(began) or await self._is_busy():
                lines, changed = now, time.monotonic()
            sure = self._settings.answer or looks_complete(lines)
            if time.monotonic() - changed >= self._settings.quiet_seconds * (1 if sure else _SHORT_ANSWER_FACTOR):
                if self.traffic.overflowed:
                    raise TargetError("The page received more than can be searched.", "Use a recorded flow instead.")
                if status := self.traffic.refusal:
                    raise TargetError(
                        f"The app answered the page's request with {status}.", "Check the app's log.", status=status
                    )
                if lines:
                    return "\n".join(lines)
            await asyncio.sleep(_POLL_SECONDS)
        remedy = self._with_blocked_hosts("Set send or answer under [app.browser], or raise timeout_seconds.")
        raise TargetError(f"The page showed no whole answer within {self._timeout:g} seconds.", remedy)

    async def _is_busy(self) -> bool:
        with suppress(Error):
            return await self.page.locator(self._settings.busy or _BUSY).filter(visible=True).count() > 0
        return True

    def _with_blocked_hosts(self, remedy: str) -> str:
        blocked = ", ".join(sorted(self.traffic.blocked)[:5])
        return f"{remedy} If it needs {blocked}, add that to hosts under [app.browser]." if blocked else remedy
