"""The errors that reach a user. Each says what is wrong and what to do about it."""


class PartywallError(Exception):
    """A problem that the user can act on."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem} {remedy}".strip())
        self.problem = problem
        self.remedy = remedy


class InputError(PartywallError):
    """Bad usage, configuration or input. The command line exits with status 2."""


def refuse_newer(source: object, key: str, found: object, known: int, remedy: str = "Upgrade partywall.") -> None:
    """Raise if a stored file's version, which it keeps under `key`, is past the one that this release writes."""
    if isinstance(found, int) and found > known:
        raise InputError(f"{source} has {key} {found}, and this release of partywall reads up to {known}.", remedy)
