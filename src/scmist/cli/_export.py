"""The commands that make files for others to look at: tracks and the report."""

from pathlib import Path
from typing import Any

import click

from .. import io
from .. import report as page
from ._options import Command, call
from ._outputs import names_folder, refuse_overwriting
from ._shell import STORE, Columns, column_options, connect, reporting


@click.command(cls=Command, functions=["io.write_tracks"], without=["folder"])
@click.argument("store", type=STORE)
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The folder of the tracks.")
@column_options
def tracks(store: Path, output: Path, columns: Columns, **options: Any) -> None:
    """Write bigWig files of level and coverage for each sample, group or stretch of pseudotime in STORE."""
    from ._input import open_input

    with reporting():
        refuse_overwriting([store], [output / "tracks.bw"])
        with open_input(store, None, options["modality"], columns) as given, connect(options.get("client")) as client:
            written = call(io.write_tracks, options | {"client": client}, given.data, output)
    click.echo(written.to_string())


@click.command(cls=Command, functions=["report.write"], without=["path"])
@click.argument("store", type=STORE)
@click.option("-o", "--output", help="The page to write, or its folder.  [default: STORE.html]")
def report(store: Path, output: str | None, **options: Any) -> None:
    """Write one page for a collaborator, with all results in STORE. It needs no network."""
    from .._core.stores import open_lazily

    path = Path(output or ".", f"{store.resolve().stem}.html") if not output or names_folder(output) else Path(output)
    with reporting():
        refuse_overwriting([store], [path])
        with open_lazily(store) as data:
            call(page.write, options | {"title": options["title"] or store.resolve().stem}, data, path)
    click.echo(f"Wrote {path}")
