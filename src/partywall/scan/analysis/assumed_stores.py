"""The kinds of store that the analysis assumes, where no library's name reveals one."""

from partywall.config.scan import Stateful

TABLE = Stateful(
    library="a database",
    made_by=("*",),
    keeps="anything",
    fix="Store the authenticated user with each row, and filter every query by it.",
)
ASSUMED_TABLE = TABLE.model_copy()
"""One whose name alone says what it holds."""
TABLE_OF_TURNS = TABLE.model_copy(update={"keeps": "history"})
MISSING = "defined in a file that was not scanned"
MISSING_HISTORY = Stateful(library=MISSING, made_by=("*",))
MISSING_INDEX = Stateful(library=MISSING, made_by=("*",), keeps="documents")
