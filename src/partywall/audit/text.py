"""Fresh random text, which nobody can have sent before."""

import random

# Four letters each, so that texts of equal word count are equally long, and common, so that most are one token.
_WORDS = """
able area away back ball band bank base bear beat bell best bird blue boat body bone book born both busy cake call
calm came camp card care case cash cell chat city clay club coal coat code cold come cook cool copy core corn cost
crew crop dark data date deal deep desk diet door down draw drop duck dust duty each earn east easy edge else even
ever face fact fair fall farm fast feed feel file fill film find fine firm fish five flag flat flow food foot form
four free from fuel full game gate gift give glad goal gold good gray grow hair half hall hand hard have head hear
heat help here high hill hold home hope host hour huge idea inch iron item join jump just keep kind king know lake
land last late lead leaf left life lift like line link list live load long look love made mail main make many mark
meal meet menu mile milk mind moon more most move much name near neck need news next nice nine note once only open
over pack page pair park part pass past path pick pink plan play pool port post pull push rain rare rate read real
rest rice rich ride ring rise road rock role roof room root rule safe salt same sand save seat seed send ship shop
show side sign site size slow snow soft soil song soon sort star stay step stop sure take talk tall task team tell
tent term test text time tiny tone tool tour town tree trip true turn type unit view vote wait walk wall warm wave
week west wide wild wind wing wise wood word work yard year zero zone
""".split()  # noqa: SIM905


def random_words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(_WORDS, k=count))


def random_hex(rng: random.Random, digits: int = 12) -> str:
    return f"{rng.getrandbits(4 * digits):0{digits}x}"


def fresh_text(rng: random.Random, words: int) -> str:
    """Return random words after digits, which vary sooner than words do: no two texts share more than a few tokens."""
    return f"{random_hex(rng, 9)} {random_words(rng, max(words - 2, 1))}"


def made_up_word(rng: random.Random, syllables: int) -> str:
    """Return a name that can be pronounced, so that a model repeats it and an index keeps it."""
    return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(syllables)).capitalize()
