"""Test many pairs with few requests: each identity's probe also primes the text for those after it."""

from dataclasses import replace

from partywall.audit.cache.prober import Prober
from partywall.audit.cache.sender import HitTest
from partywall.audit.cache.trials import Setup, Trial


async def run_chain(prober: Prober, names: list[str], setup: Setup, chance: float, is_hit: HitTest) -> bool:
    """In a random order, each identity flips a coin, and sends the current text or starts a new one.

    Returns whether the first entry outlived all that followed. If not, a miss says nothing of earlier senders.
    """
    rng = prober.random
    first, *others = rng.sample(names, len(names))
    first_text = text = prober.text(setup.tokens)
    senders = [first]
    priming = await prober.prime(first, text, setup)
    trials: list[Trial] = []
    for name in others:
        primed = rng.random() < chance
        sent = text if primed else prober.text(setup.tokens)
        probe = await prober.probe(prober.callers[name].probes, sent, setup)
        if setup.primings > 1:
            await prober.prime(name, sent, replace(setup, primings=setup.primings - 1))
        *earlier, owner = senders
        trials.append(Trial(owner, name, setup, primed, chance, None, probe, None, tuple(earlier)))
        senders = [*senders, name] if primed else [name]
        text = sent
    repeat = await prober.probe(prober.callers[first].probes, first_text, setup)
    control = Trial(first, first, setup, True, 1, priming, repeat)
    survived = repeat is not None and is_hit(control, repeat)
    for trial in trials:
        if survived or not trial.earlier_owners or (trial.probe and is_hit(trial, trial.probe)):
            prober.keep(trial)
    if survived:
        prober.keep(control)
    return survived
