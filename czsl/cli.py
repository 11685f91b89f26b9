"""The command line. Each command imports what it needs, so that `--help` is instant."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import czsl
from czsl import errors
from czsl.compute import error_handling, startup

if TYPE_CHECKING:
    from czsl.config.params import Columns, Custom
    from czsl.serving.predictor import Predictor
    from czsl.serving.zero_shot import ZeroShotNames

app = typer.Typer(
    help="Compositional zero-shot learning. The pipeline itself runs with `dvc repro`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[
    str,
    typer.Argument(help="A model folder, such as data/final/fusion, or a backbone with --names."),
]
NamesFile = Annotated[
    Path | None,
    typer.Option("--names", help="For a backbone: a YAML file of names to choose among."),
]
AddAttribute = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="An untrained attribute. Repeat it.")
]
AddObject = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="An untrained object. Repeat it.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Device = Annotated[str, typer.Option(help="auto (a GPU if there is one), cpu, cuda or cuda:N.")]
Column = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=NAME", help="The table's name for a column. Repeat it."),
]
Skip = Annotated[
    bool,
    typer.Option("--skip-unreadable", help="Leave out unreadable images and unlabelled rows."),
]
Accept = Annotated[
    list[str] | None,
    typer.Option(
        metavar="P",
        help="Accept an answer only where this share of such answers is right. Default: 0.95. "
        "Repeat it as COLUMN=P, for a column of its own.",
    ),
]


def _print_version(wanted: bool) -> None:
    """Print the version and exit, if --version was given."""
    if wanted:
        print(f"czsl {czsl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare the global `--version` option for Typer. The function itself does nothing."""


def _show(content: dict[str, Any], as_json: bool) -> None:
    """Print a dict as JSON, or as one aligned line for each key."""
    if as_json:
        print(json.dumps(content, indent=2))
        return
    for key, value in content.items():
        if isinstance(value, dict):
            value = ", ".join(f"{name} {count:,}" for name, count in value.items())
        print(f"{key:<15}", f"{value:.2f}" if isinstance(value, float) else value)


@app.command()
def score(
    file: Annotated[Path, typer.Argument(help="An .npz file with scores, pairs, seen and labels.")],
    as_json: Json = False,
) -> None:
    """Turn any model's scores into the field's metrics, in percent."""
    from czsl.evaluation import evaluator

    _show(evaluator.score_archive(file), as_json)


def _preset(folder: Path) -> "Custom | None":
    """Return `datasets.custom` of params.yaml if its `source` is `folder`, and otherwise None."""
    from czsl.config import params

    with suppress(errors.CzslError):
        preset = params.load().datasets.custom
        if Path(preset.source).resolve() == folder.resolve():
            return preset
    return None


def _columns(mapping: list[str] | None, folder: Path) -> "Columns":
    """Return which columns of a label table hold the image, the attribute, the object and so on.

    `mapping` has the ROLE=NAME values of --column. They override the column names in params.yaml,
    which apply only if `folder` is the project's own photo folder.
    """
    from czsl.config import schema
    from czsl.config.params import Columns

    columns: dict[str, Any] = {}
    for role, _, name in (entry.partition("=") for entry in mapping or []):
        if role not in Columns.model_fields or not name or role in columns:
            raise errors.CzslError(
                "--column takes ROLE=NAME, as in attribute=colour, once for each of the roles "
                f"{', '.join(Columns.model_fields)}."
            )
        columns[role] = [tag.strip() for tag in name.split(",")] if role == "tags" else name
    preset = _preset(folder)
    project = preset.columns.model_dump() if preset else {}
    return schema.validate(Columns, project | columns, "--column")


@app.command()
def check(
    folder: Annotated[Path, typer.Argument(help="Labelled images, as for datasets.custom.source.")],
    column: Column = None,
    skip_unreadable: Skip = False,
    as_json: Json = False,
) -> None:
    """Validate a data set and print its counts, without loading a model."""
    from czsl.config import paths
    from czsl.config.params import Splitting
    from czsl.data import checks
    from czsl.data.labels import custom
    from czsl.data.splits import drawn_splits

    listing = custom.read(folder, _columns(column, folder), skip_unreadable)
    preset = _preset(folder)
    splitting = (preset.split if preset else Splitting()).model_copy(
        update={"skip_unreadable": skip_unreadable}
    )
    earlier = drawn_splits.read(paths.DRAWN_SPLIT, splitting) if preset else None
    manifest = checks.build_manifest("custom", folder, listing, splitting, earlier=earlier)
    tags = {column: len(tag.names) for column, tag in manifest.tags.items()}
    _show(manifest.counts() | ({"tags": tags} if tags else {}), as_json)


@app.command()
def export(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")]) -> None:
    """Copy this project's current split into the field's layout, for use with other code."""
    from czsl.config import params, paths
    from czsl.data.labels import benchmark_layout
    from czsl.data.manifest import Manifest
    from czsl.data.sources.location import Location
    from czsl.pipeline import external_inputs
    from czsl.projects import outputs

    external_inputs.check_split(params.load())
    outputs.check_location(folder)
    benchmark_layout.export(
        Manifest.read(paths.MANIFEST), Location.read(paths.SOURCE).folder(), folder
    )


def _names(file: Path | None, *added: list[str] | None) -> "ZeroShotNames | None":
    """Return the label names in the --names YAML file, extended with those in `added`.

    `added` is the lists from --add-attribute and --add-object. Return None if there is neither a
    file nor an added name.
    """
    from czsl.serving.zero_shot import ZeroShotNames

    if not (file or any(added)):
        return None
    return (ZeroShotNames.read(file) if file else ZeroShotNames()).with_added(
        *(names or () for names in added)
    )


def _opener(
    model: str, device: str, names: "ZeroShotNames | None", **options: Any
) -> "Callable[[], Predictor]":
    """Return a function that loads the model, so that a command can check its input first."""
    from czsl.serving.predictor import Predictor

    return lambda: Predictor.open(model, device, "--device", names, **options)


@app.command()
def predict(
    model: Model,
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    top_k: Annotated[int, typer.Option(min=1, help="Compositions for each image.")] = 5,
    pair: Annotated[
        list[str] | None,
        typer.Option(help='A candidate, such as "red shoe". Repeat it. Default: all.'),
    ] = None,
    names: NamesFile = None,
    add_attribute: AddAttribute = None,
    add_object: AddObject = None,
    accept: Accept = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Answer once for each product in the folder's table."),
    ] = None,
    column: Column = None,
    output: Annotated[
        Path | None, typer.Option(help="Write a row for each image to this .csv or .xlsx file.")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print each image's most likely compositions."""
    from czsl.config.params import UnlabelledColumns
    from czsl.serving import answers, commands
    from czsl.serving.predictor import PredictOptions

    question = PredictOptions(top_k, pair or None, add_attribute or [], add_object or [])
    columns = None
    if group or column:
        named = _columns(column, images[0])
        columns = UnlabelledColumns(image=named.image, group=group or named.group)
    asked = answers.parse_accept(accept or [])
    opened = _opener(model, device, _names(names, None, None))
    commands.predict(opened, images, question, asked, output, as_json, columns, bool(group))


@app.command()
def search(
    model: Model,
    words: Annotated[str, typer.Argument(help='A pair such as "red shoes", or other words.')],
    folder: Annotated[Path, typer.Argument(help="Searched with its sub-folders.")],
    top_k: Annotated[int, typer.Option(min=1, help="Images to list.")] = 10,
    names: NamesFile = None,
    add_attribute: AddAttribute = None,
    add_object: AddObject = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """List the images that best show the words."""
    from czsl.serving import commands

    opened = _opener(model, device, _names(names, add_attribute, add_object))
    commands.search(opened, words, folder, top_k, as_json)


@app.command()
def evaluate(
    model_dirs: Annotated[list[Path], typer.Argument(help="One or more model folders.")],
    folder: Annotated[Path, typer.Argument(help="Labelled images, as for `czsl check`.")],
    split: Annotated[
        Literal["train", "val", "test"] | None,
        typer.Option(help="Only the rows that the folder itself puts in this split."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Compare with the model of this commit or experiment."),
    ] = None,
    accept: Accept = None,
    column: Column = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score saved models on the same labelled photos, and say which is better."""
    from czsl.curation import commands
    from czsl.serving import answers

    reading = folder, _columns(column, folder), split, skip_unreadable
    commands.evaluate(
        model_dirs, against, *reading, answers.parse_accept(accept or []), device, as_json
    )


@app.command()
def audit(
    output: Annotated[
        Path | None, typer.Option(help="A .csv file of all labels, or an .html page with photos.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List this project's most doubtful labels, and its near-copies. It changes no label."""
    from czsl.curation import audit

    audit.run(output, as_json)


@app.command()
def review(
    model: Model,
    folder: Annotated[Path, typer.Argument(help="Photos, with or without labels.")],
    names: NamesFile = None,
    add_attribute: AddAttribute = None,
    add_object: AddObject = None,
    column: Column = None,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, help="Default: a free one, and the same for a folder each time."
        ),
    ] = 0,
    device: Device = "auto",
) -> None:
    """Open a page on which a person checks the tags. Their decisions go to reviewed.csv."""
    from czsl.curation.review import server

    opened = _opener(model, device, _names(names, add_attribute, add_object), partners=1)
    server.run(opened, folder, _columns(column, folder), port)


@app.command()
def bundle(
    model: Model,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    names: NamesFile = None,
    add_attribute: AddAttribute = None,
    add_object: AddObject = None,
) -> None:
    """Write a model as ONNX, with a script that needs neither torch nor czsl."""
    from czsl.serving import bundle

    bundle.create(model, folder, _names(names, add_attribute, add_object))
    print(f"The bundle gives the model's answers. Run `python {folder / 'predict.py'} IMAGE...`.")


@app.command()
def study(
    name: Annotated[
        str,
        typer.Argument(
            help="A YAML file, or one of ut-zappos, seeds, eta, scoring, cofad-table3, "
            "dpjl-table3, dpjl-table4, fusion, learning-curve, cofad-paper-table2 or 3, and "
            "dpjl-paper-table2, 3 or 4."
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set-param", "-S", help="KEY=VALUE for every experiment, as in DVC."),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Experiments to run at once.")] = 1,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate the time and the memory.")
    ] = False,
) -> None:
    """Run a set of experiments, over several seeds, in DVC's queue."""
    from czsl.studies import running

    running.run(name, settings or [], jobs, dry_run)


@app.command()
def table(
    name: Annotated[
        str | None, typer.Argument(help="A study. Default: every experiment of a commit.")
    ] = None,
    style: Annotated[Literal["markdown", "latex", "csv"], typer.Option("--format")] = "markdown",
    split: Literal["val", "test"] = "test",
    sort: Annotated[
        Literal["closed.hm", "closed.auc", "open.hm", "open.auc"] | None,
        typer.Option(help="Put the best rows by this metric first."),
    ] = None,
    diff: Annotated[
        tuple[int, int] | None,
        typer.Option(
            metavar="ROW ROW", help="Print the first row minus the second, paired by seed."
        ),
    ] = None,
) -> None:
    """Print experiments' mean ± standard deviation over seeds."""
    from czsl.projects import experiments
    from czsl.report import rendering, tables
    from czsl.studies import definition

    chosen = definition.load(name) if name else None
    results = experiments.results(chosen.owns if chosen else lambda _: True)
    rows = chosen.rows(results) if chosen else tables.group(results)
    if sort:
        rows = tables.sort_by(rows, sort, split)
    if diff:
        shown = tables.difference(rows, *diff, split)
    else:
        shown = chosen.table(rows, split) if chosen else tables.summary(rows, split, None)
    print(rendering.render(shown, style), end="")


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where the project is to be.")]) -> None:
    """Start a new git and DVC project. No file is ever overwritten."""
    from czsl.projects import scaffold

    scaffold.create(folder)
    print(f"The project is in {folder}. Change to it and run `dvc repro`.")


@app.command()
def upgrade(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> None:
    """Bring a project of an earlier release up to date. It keeps your values and methods."""
    from czsl.projects import upgrade

    upgrade.run(dry_run)


@app.command()
def check_method(
    name: Annotated[str, typer.Argument(help="Such as mine, for methods/mine.py.")],
) -> None:
    """Run the checks that every method must pass, in each tuning mode."""
    from czsl.pipeline import method_checks

    method_checks.run(name)


def main() -> None:
    """Run the command that the command line names."""
    error_handling.install_handlers("Run the same command again to go on.")
    startup.write_utf8()
    startup.defer_garbage_collection()
    try:
        typer.main.get_command(app)()  # `app()` would put in an exception hook of its own
    except SystemExit as end:
        if end.code == 130:  # which is what typer makes of Ctrl-C
            raise KeyboardInterrupt from None
        raise
