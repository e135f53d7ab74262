"""The one engine that tells a cache hit from a miss. The checks, `watch` and the gateway's proof give it parameters.

| Step | Modules |
|---|---|
| Send requests | `sender` (texts, priming, retries), `prober` (randomised trials) |
| Call one reply a hit or a miss | `baseline` (counters), `classifier` (counters and clocks) |
| Find requests in which a caller sees its own hits | `lengths`, `calibration`, `timing` |
| Weigh the trials | `evidence`, made of `control` (own repeats) and `direction` (between callers); `bounds` |
| Test in full | `procedure` chooses the trials, and `verdicts` judges them |
| Kinds of trial | `screening`, `delay` and `faint` look for a leak; `round_trips` and `chain` bound one cheaply |
| Test in a few requests | `quick` |

Timing is read on three clocks: the first token, the whole reply, and the server's own. `stats.sequential` bets on each
trial's coin from the rank of its time, so it may stop as soon as the evidence suffices. Alpha is divided among checks,
targets, directions, setups and channels. `stats.bounds` gives the bounds, which allow for fast misses and slow hits. A
clock is faint if it goes on confusing a caller's own hits with misses. A longer text is then tried, and failing that,
`stats.savings` compares mean times.
"""
