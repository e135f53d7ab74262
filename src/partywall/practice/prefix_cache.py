"""A real prefix cache over blocks of tokens, as engines keep one. Only the stored tensors are missing."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence

_CAPACITY_BLOCKS = 50_000


class BlockCache:
    """Counts how often each prefix was seen, and forgets the least recently used."""

    def __init__(self, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._times_seen: OrderedDict[bytes, int] = OrderedDict()

    def cached_tokens(self, namespace: str, tokens: Sequence[str], min_times_seen: int) -> int:
        blocks = 0
        for key in self._block_keys(namespace, tokens):
            if self._times_seen.get(key, 0) < min_times_seen:
                break
            blocks += 1
        return blocks * self._block_tokens

    def store(self, namespace: str, tokens: Sequence[str]) -> None:
        for key in self._block_keys(namespace, tokens):
            self._times_seen[key] = self._times_seen.pop(key, 0) + 1
        while len(self._times_seen) > _CAPACITY_BLOCKS:
            self._times_seen.popitem(last=False)

    def clear(self) -> None:
        self._times_seen.clear()

    def _block_keys(self, namespace: str, tokens: Sequence[str]) -> list[bytes]:
        keys = [hashlib.sha256(namespace.encode(errors="replace")).digest()]
        for end in range(self._block_tokens, len(tokens) + 1, self._block_tokens):
            block = "\0".join(tokens[end - self._block_tokens : end]).encode(errors="replace")
            keys.append(hashlib.sha256(keys[-1] + block).digest())
        return keys[1:]
