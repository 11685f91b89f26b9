"""The command line. Each command imports what it needs, so that `--help` is instant."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from czsl import errors

app = typer.Typer(
    help="Compositional zero-shot learning. The pipeline itself runs with `dvc repro`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _show(content: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(content, indent=2))
        return
    for key, value in content.items():
        if isinstance(value, dict):
            value = ", ".join(f"{name} {count:,}" for name, count in value.items())
        print(f"{key:<16}{value:.2f}" if isinstance(value, float) else f"{key:<16}{value}")


@app.command()
def score(
    file: Annotated[Path, typer.Argument(help="An .npz file with scores, pairs, seen and labels.")],
    as_json: Json = False,
) -> None:
    """Turn any model's scores into the field's metrics, in percent."""
    from czsl.evaluation import score_file

    _show(score_file.score(file), as_json)


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(help="Labelled images, as for datasets.custom.source.")],
    skip_unreadable: Annotated[
        bool, typer.Option("--skip-unreadable", help="Leave out missing and unreadable images.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Validate a data set and print its counts, without loading a model."""
    from czsl.datasets import checks, custom
    from czsl.params import Splitting

    splitting = Splitting(skip_unreadable=skip_unreadable)
    _show(checks.build("custom", folder, custom.read(folder), splitting).counts(), as_json)


@app.command()
def export(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")]) -> None:
    """Copy this project's current split into the field's layout, for use with other code."""
    from czsl import paths
    from czsl.datasets import field
    from czsl.datasets.location import Location
    from czsl.datasets.manifest import Manifest

    field.export(Manifest.read(paths.MANIFEST), Location.read(paths.SOURCE).folder(), folder)


def main() -> None:
    errors.run(app)
