from pathlib import Path
from typing import Annotated

import typer

from partywall.cli._options import Config, Quiet


def command(
    config: Config = None,
    interval: Annotated[float | None, typer.Option(metavar="SECONDS", help="Between probes. [default: 120]")] = None,
    probes: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many probes.")] = None,
    state: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For its state and runs. [default: partywall-watch]")
    ] = None,
    listen: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics here.")] = None,
    quiet: Quiet = False,
) -> None:
    """Repeat cheap checks on a schedule, and alert when isolation lapses. Logs JSON lines to standard output."""
    from partywall.cli._frameworks import with_framework
    from partywall.cli._interrupts import run_interruptibly
    from partywall.config.file import DEFAULT_PATH, ConfigFile
    from partywall.report.wording import printable
    from partywall.workflows.watch.plan import plan_watch
    from partywall.workflows.watch.service import WatchService

    file = with_framework(ConfigFile.read(config or DEFAULT_PATH), quiet=quiet)
    flags = {"interval_seconds": interval, "state": state and state.expanduser().absolute(), "listen": listen}
    plan = plan_watch(file.with_flags("watch", flags))
    service = WatchService(plan, probes, lambda line: None if quiet else typer.echo(printable(line), err=True))
    raise typer.Exit(run_interruptibly(service.run, service.interrupt))
