"""Notice changes to the configuration and its key files, and read them again until that succeeds."""

import time
from dataclasses import replace
from pathlib import Path

from partywall.config.file import ConfigFile
from partywall.config.secrets import secret_from_file
from partywall.errors import InputError
from partywall.gateway.loading import files_of, load, without_revoked_keys
from partywall.gateway.state import State

Notice = tuple[str, str, str]
"""A level, an event's name and a message."""

_RETRY_SECONDS = 2
_NEED_A_RESTART = ("listen", "workers", "tls_cert", "tls_key")


class Reloader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._keys: dict[Path, tuple[object, str]] = {}
        self._stamps = {path: _stamp(path)}
        self._notices: list[Notice] = []
        self._tried = 0.0
        self._worth_retrying = False

    def load(self) -> State:
        state = load(ConfigFile.read(self._path), self._read_key)
        # A file that changed while it was being read keeps its earlier stamp, and so is read again.
        for path in files_of(state.settings):
            self._stamps.setdefault(path, self._keys[path][0] if path in self._keys else _stamp(path))
        return state

    def reload(self, state: State, *, forced: bool = False) -> tuple[State, list[Notice]] | None:
        """Returns None where nothing has changed. A failure may be transient, so it is tried again."""
        changed = forced or any(_stamp(path) != stamp for path, stamp in self._stamps.items())
        if not (changed or (self._worth_retrying and time.monotonic() > self._tried + _RETRY_SECONDS)):
            return None
        self._stamps = {path: _stamp(path) for path in (self._path, *files_of(state.settings))}
        earlier, self._notices, self._tried = self._notices, [], time.monotonic()
        self._worth_retrying = False
        try:
            new = self.load()
        except (InputError, OSError) as error:
            new = replace(without_revoked_keys(state, self._read_key), reload_failed=True)
            # The usual remedy for a missing file is to name another, which a running gateway cannot take.
            cause = error if self._path.exists() else f"The configuration {self._path} is gone. Put it back."
            notices = [("error", "reload_failed", f"The old settings stay in force, less any revoked key. {cause}")]
            self._notices, self._worth_retrying = self._notices + notices, True
        else:
            fixed = {name: getattr(state.settings, name) for name in _NEED_A_RESTART}
            moved = (name for name, value in fixed.items() if getattr(new.settings, name) != value)
            notices = [("warning", "restart_needed", f"The change of {name} needs a restart.") for name in moved]
            notices.append(("info", "reloaded", "Reloaded the settings and keys."))
            new = replace(new, settings=new.settings.model_copy(update=fixed))
        return (new, list(dict.fromkeys(self._notices + notices))) if changed or self._notices != earlier else None

    def _read_key(self, path: Path, purpose: str) -> str | None:
        """An unchanged file is not opened, so that a lack of descriptors withdraws only keys that may be revoked."""
        stamp = _stamp(path)
        if path not in self._keys or self._keys[path][0] != stamp:
            self._keys.pop(path, None)
            try:
                self._keys[path] = stamp, secret_from_file(path, purpose=purpose)
            except InputError as error:
                if not self._tried:
                    raise
                self._worth_retrying |= stamp is not None
                # Deleting or emptying a key's file is how an operator revokes it, so that must not fail a reload.
                self._notices.append(("warning", "key_withdrawn", f"A key is no longer accepted. {error.problem}"))
                return None
        return self._keys[path][1]


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
