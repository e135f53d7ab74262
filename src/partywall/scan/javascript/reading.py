"""Read a script, and tell from its text whether a tool wrote it and where it runs."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from partywall.scan.sources import Source, over_the_limit, read_bytes

SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_GENERATED_NAME = re.compile(r"\.d\.[cm]?ts$|[.-](?:min|bundle|chunk)\.[cm]?js$")
_BUILD_FOLDERS = {"dist", "bower_components"}
# These are also ordinary words, so they mean a build only beside what it was built from.
_LIKELY_BUILD_FOLDERS = {"build", "out", "coverage", "vendor"}
# A bundle is often over the limit, and it takes its text to see that no server needs it.
_LARGEST_BUNDLE = 50_000_000
_STATEMENTS_ON_A_MINIFIED_LINE = 15
_BUNDLED = re.compile(r"__webpack_require__|typeof define\b|parcelRequire")
_COMMENT_OR_TEMPLATE = re.compile(r"""("(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+')|//.*|`(?:\\[\s\S]|[^`\\])*+`""")
_HANDLES_REQUESTS = re.compile(r"""\(_?req(?:uest)?\b[^()]{0,80},\s*_?res|exports\.handler|use server["']""")
_BROWSER = re.compile(
    r"""document\.(?:getElement|querySelector|addEventListener|createElement|body)|window\.\w|localStorage\.
    |["'`]use\ client|caches\.match|skipWaiting|\$\(["'][\#.]|fetch\(["']/|import\.meta\.env\.VITE|env\.REACT_APP
    |from\ ["'](?:react|vue|svelte|zustand|preact|@angular)["'/]""",
    re.VERBOSE,
)
_TERMINAL = re.compile(r"""process\.stdin|\bstdin\b.*["'](?:node:)?process|readline-sync|prompt-sync|inquirer""")
# Bundlers fill in some variables of the environment for the browser.
_NODE = re.compile(
    r"""module\.exports|\bexports\.\w+\ =|["'](?:@nestjs/|server-only|dotenv|mongoose|@prisma/|node:|fs["'])
    |\.beta\.threads\.|process\.env\.(?!(?:GEMINI_)?API_KEY|NODE_ENV|\w*PUBLIC)""",
    re.VERBOSE,
)


@dataclass(eq=False)
class Script(Source):
    problem: str = ""
    """Why it cannot be followed, which matters only if something needs it."""

    @cached_property
    def has_one_user(self) -> bool:
        if _BUNDLED.search(self.text) or _TERMINAL.search(self.text):
            return True
        if not _BROWSER.search(self.text):
            return False
        # A server may hold its page in a template string.
        code = _COMMENT_OR_TEMPLATE.sub(r"\1", self.text)
        return bool(_BROWSER.search(code)) and not _HANDLES_REQUESTS.search(code)

    @property
    def is_for_a_server(self) -> bool:
        return not self.has_one_user and (self.polls_for_messages or bool(_NODE.search(self.text)))


def read_script(path: Path, max_bytes: int) -> Script | None:
    raw = read_bytes(path, max(max_bytes, _LARGEST_BUNDLE))
    # Old files hold stray bytes in comments and strings, which a JavaScript engine reads past too.
    text = raw.decode(json.detect_encoding(raw), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    statements = sum(map(text.count, (";", "function(", "=>")))
    if statements > _STATEMENTS_ON_A_MINIFIED_LINE * (text.count("\n") + 3):
        return None
    return Script(path, text, problem=over_the_limit(max_bytes) if len(raw) > max_bytes else "")


def is_generated(path: Path, top: Path) -> bool:
    folders = path.parents[: len(path.parts) - len(top.parts) - 1]
    return path.suffix in SUFFIXES and (bool(_GENERATED_NAME.search(path.name)) or any(map(_is_a_build, folders)))


def _is_a_build(folder: Path) -> bool:
    is_likely = folder.name in _LIKELY_BUILD_FOLDERS
    return folder.name in _BUILD_FOLDERS or (is_likely and folder.with_name("package.json").exists())
