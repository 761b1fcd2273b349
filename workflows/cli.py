"""The `gpuboost` command. Each subcommand imports what it needs, so that none waits for the others' libraries."""

import gc
import logging
import os
import signal
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuboost.errors import GPUBoostError
from gpuboost.urls import without_secrets

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False)
# Errors that a user can act on, by name, since importing their modules takes seconds.
EXPECTED = {GPUBoostError.__name__, "OSError", "ClusterError", "TrackingError", "MlflowException"}


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except Exception as error:
            if isinstance(error, BrokenPipeError) or not EXPECTED & {kind.__name__ for kind in type(error).__mro__}:
                raise
            raise click.ClickException(without_secrets(str(error))) from None


def _names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for value in values for name in value.split(",")] or None


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not NAME=VALUE")
    return dict(value.split("=", 1) for value in values) or None


def _value(text: str) -> Any:
    """8, 0.1, true and ["auc"] as in a workflow file; anything else is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def columns(flag: str, help: str) -> Callable[[Any], Any]:
    return click.option(flag, multiple=True, callback=_names, metavar="A,B", help=help)


def read_options(command: Any) -> Any:
    options = [
        click.option("--format", help="csv, tsv, parquet or libsvm. Default: by the file."),
        click.option("--sep", help="The separator of a CSV file."),
        click.option("--quote", help="Its quote mark; empty for none."),
        click.option("--decimal", help="Its decimal mark."),
        click.option("--header", type=_value, metavar="true|false|N", help="Whether it has one, or the rows above it."),
        columns("--names", "Names for its columns."),
        click.option("--encoding", help="Its text encoding."),
        columns("--na-values", "Further spellings of null."),
        click.option("--date-format", help="Such as %d/%m/%Y."),
        click.option("--dtype", multiple=True, callback=_pairs, metavar="COLUMN=TYPE", help="A column's type."),
        click.option("--blocksize", metavar="SIZE", help="The bytes in a partition, such as 16MB."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="dask-gpuboost")
def main() -> None:
    """Gradient-boosted trees, from files to a served model.

    The MLflow store is MLFLOW_TRACKING_URI, else mlflow.db in the current folder.
    """
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


@main.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--target", required=True, help="The column to predict.")
@click.option("-o", "--output", type=OUTPUT, required=True, help="The model file to write.")
@click.option("--set", "params", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="A training parameter.")
@columns("--features", "Default: all other columns.")
@columns("--drop", "Columns to leave out.")
@columns("--categorical", "Integer columns that are categories.")
@click.option("--weight", help="The column of row weights.")
@click.option("--group", help="The column of query ids, for ranking.")
@click.option("--valid", multiple=True, metavar="DATA", help="Validation files.")
@read_options
def train(data: tuple[str, ...], params: dict[str, str] | None, **options: Any) -> None:
    """Train on files, and write a model file."""
    from gpuboost.workflows import jobs

    values = {name: _value(text) for name, text in (params or {}).items()}
    jobs.train(data, params=values, say=click.echo, **_given(options))


@main.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", type=OUTPUT, required=True, help="A .csv or .parquet file.")
@columns("--keep", "Columns to copy to the output, such as ids.")
@read_options
def predict(model: str, data: tuple[str, ...], **options: Any) -> None:
    """Score files with a model file or an MLflow URI."""
    from gpuboost.workflows import jobs

    jobs.predict(model, data, say=click.echo, **_given(options))


@main.command()
@click.argument("workflow", type=FILE)
@click.option("--force", is_flag=True, help="Train and score even if nothing has changed.")
def run(workflow: Path, force: bool = False) -> None:
    """Read, train, evaluate, register, promote and score."""
    from gpuboost.workflows import settings

    settings.load(workflow)  # a mistake is reported before the slow imports
    from gpuboost.workflows import running

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    running.run(workflow, force=force, say=click.echo)


@main.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="flights-example")
@click.pass_context
def example(context: click.Context, folder: Path) -> None:
    """Write the flights example to FOLDER, and run it."""
    from gpuboost.workflows.example import prepare, rehearsal

    with rehearsal():
        workflow = prepare(folder)
        click.echo(f"Running {workflow}. The first fit on a machine also compiles the kernels.")
        context.invoke(run, workflow=workflow)
    click.echo(f"\nNext:\n  gpuboost status {workflow}\n  gpuboost serve models:/delays@champion\n  mlflow ui")


@main.command()
@click.argument("workflows", type=FILE, nargs=-1, required=True)
def schedule(workflows: tuple[Path, ...]) -> None:
    """Run each workflow on its cron schedule, until stopped."""
    from gpuboost.workflows import scheduler

    _show_log()
    clock = scheduler.Clock()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        scheduler.schedule(workflows, clock)
    except KeyboardInterrupt:
        click.echo("Stopped")


@main.command()
@click.argument("workflow", type=FILE)
@click.option("-n", "--runs", type=click.IntRange(1, 1000), default=10, help="How many runs to list.")
def status(workflow: Path, runs: int) -> None:
    """Show the champion, the next run and the recent runs."""
    from gpuboost.workflows import settings
    from gpuboost.workflows.status import status as report

    click.echo(report(settings.load(workflow), runs))


@main.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(1))
def promote(name: str, version: int) -> None:
    """Make a version the champion. NAME is a registered model or a workflow file."""
    from gpuboost import registry

    name = _model_name(name)
    click.echo(f"The champion of {name} is version {registry.promote(name, version)}")


@main.command()
@click.argument("name")
def rollback(name: str) -> None:
    """Go back to the previous champion. NAME is a registered model or a workflow file."""
    from gpuboost import registry

    name = _model_name(name)
    click.echo(f"The champion of {name} is version {registry.rollback(name)}")


@main.command()
@click.argument("model")
@click.option("--host", default="127.0.0.1", help="There is no authentication: expose it only behind a proxy.")
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=5001)
@click.option("--poll", type=click.FloatRange(0.05), default=5.0, help="Seconds between looks at the alias.")
@click.option("--max-body", type=click.IntRange(1), default=32, help="The largest request, in MiB.")
def serve(model: str, host: str, port: int, poll: float, max_body: int) -> None:
    """Serve a model file or an MLflow URI, following its alias."""
    import uvicorn

    from gpuboost.registry.server import application

    _show_log()
    app = application(model, poll_seconds=poll, max_bytes=max_body * 2**20)
    gc.freeze()  # a full collection over the libraries' objects would hold up a request for 0.2 s
    uvicorn.run(app, host=host, port=port, access_log=False)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _model_name(name: str) -> str:
    from gpuboost.workflows import settings

    return settings.load(name).name if name.endswith(".toml") else name


def _show_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("gpuboost").addHandler(handler)
    logging.getLogger("gpuboost").setLevel(logging.INFO)
