import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from partywall.cli._options import Config
from partywall.errors import InputError


def command(
    preset: Annotated[str, typer.Argument(help="An engine or provider, such as vllm, ollama or openai.")] = "generic",
    config: Config = None,
    url: Annotated[str | None, typer.Option(help="The endpoint, or the app's address in a recording.")] = None,
    model: Annotated[str | None, typer.Option(help="The model.")] = None,
    list_presets: Annotated[bool, typer.Option("--list", help="List the presets.")] = False,
    from_har: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Work out an app's flow from a recorded visit.")
    ] = None,
    from_curl: Annotated[
        str | None, typer.Option(metavar="FILE", help="The same from a curl command: a file, the command itself, or -.")
    ] = None,
    typed: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A text that you typed in the visit. Repeat it, in order.")
    ] = None,
    key_env: Annotated[
        list[str] | None, typer.Option(metavar="VAR", help="A variable with one user's bearer token. Give two.")
    ] = None,
) -> None:
    """Write a commented configuration, from a preset or from a recorded visit."""
    from partywall.cli._output import save
    from partywall.config.file import DEFAULT_PATH
    from partywall.config.model import validate
    from partywall.config.presets import PRESETS, starter_config
    from partywall.config.target import Target

    if list_presets:
        print("\n".join(f"{name:<12}{each.url}" for name, each in PRESETS.items()))
        return
    path: Path = config or DEFAULT_PATH
    if from_har or from_curl:
        if (from_har and from_curl) or model or preset != "generic":
            raise InputError("A preset, --from-har and --from-curl each say what to write.", "Give only one of them.")
        _write_from_recording(*_recording(from_har, from_curl), typed or [], key_env or [], url, path)
        return
    if typed or key_env:
        raise InputError("--typed and --key-env go with a recording.", "Add --from-har or --from-curl.")
    text = starter_config(preset, url=url, model=model)
    if url:
        validate(Target, {"url": url, "model": "any"}, source="flags")
    save(text, path, instead="Name another file with -c")
    edit = "" if model else "set the model in it, "
    print(f"Wrote {path}. Next, {edit}export ACME_KEY and GLOBEX_KEY, and run `partywall audit`.")


def _recording(har: Path | None, curl: str | None) -> tuple[str, str]:
    """Return the recording's text, and what to call it in errors."""
    from partywall.textfiles import decode_text
    from partywall.workflows.har import MAX_BYTES, read_recording

    given = str(har or curl)
    if given == "-":
        if len(raw := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"Standard input is over the limit of {MAX_BYTES:,} bytes.", "Record a shorter visit.")
        return decode_text(raw, name="Standard input"), "standard input"
    if curl and curl.lstrip().startswith(("curl ", "curl.exe ")):
        return curl, "--from-curl"
    return read_recording(Path(given)), given


def _write_from_recording(
    text: str, name: str, typed: list[str], key_variables: list[str], url: str | None, path: Path
) -> None:
    from partywall.cli._output import save, show
    from partywall.report.wording import printable
    from partywall.workflows.har import infer

    inferred = infer(text, name, typed, key_variables, url)
    save(inferred.toml, path, instead="Name another file with -c")
    lines = [f"Wrote {path}.", *(f"  {line}" for line in inferred.found)]
    if inferred.warnings:
        lines += ["To check:", *(f"  - {warning}" for warning in inferred.warnings)]
    unset = [variable for variable in inferred.variables if not os.environ.get(variable)]
    export = f"export {', '.join(unset)}, " if unset else ""
    lines.append(f"Next, {export}see one exchange with `partywall try`, and run `partywall audit`.")
    show("".join(f"{printable(line)}\n" for line in lines))
