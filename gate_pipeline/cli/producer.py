"""Commands for a producer's files: check and infer."""

import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_pipeline.cli import options
from gate_pipeline.cli.app import Project, app, project_command
from gate_pipeline.cli.output import note, printable, say
from gate_pipeline.common.text import first_and_more
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.settings import Settings

if TYPE_CHECKING:
    from gate_pipeline.gate import Gate
    from gate_pipeline.producer.check import CheckResult
    from gate_pipeline.producer.infer.starter import StarterContract


class CheckFormat(StrEnum):
    text = "text"
    json = "json"
    junit = "junit"
    github = "github"
    markdown = "markdown"
    html = "html"


# Imported when needed, so that no check pays for the libraries of another format.
_RENDERERS = {"junit": "junit", "github": "annotations", "markdown": "job_summary", "html": "supplier"}
_BY_SUFFIX = {".xml": "junit", ".md": "markdown", ".html": "html", ".json": "json", ".jsonl": "json", ".txt": "text"}
_PRINTED_SCHEMA_BYTES = 1 << 20


@app.command()
def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Files or folders, local or by URL.")],
    contract: Annotated[
        str | None,
        typer.Option(
            "--contract",
            metavar="C",
            help="A contract file, or a dataset's name: the files are then one delivery. "
            "Without it, each file is matched to one of --contracts.",
        ),
    ] = None,
    partition: options.Partition = None,
    format: Annotated[CheckFormat, typer.Option("--format", help="What to print.")] = CheckFormat.text,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print one line for each delivery.")] = False,
    report: Annotated[
        list[Path] | None,
        options.path_option("--report", help="Also write a report: .xml (JUnit), .md, .html, .json or .txt."),
    ] = None,
    contracts: options.Contracts = None,
) -> None:
    """Audit files against a contract, with no store: the producer's own gate.

    \b
    gate check export.csv --contract contracts/payments.yaml
    gate check export.csv --contract payments --quiet --report for-supplier.html
    gate check out/ --contracts contracts --format github --report junit.xml
    """
    if quiet and format != "text":
        raise UsageError(f"--quiet prints one line, so it cannot print {format} too. Write that with --report.")
    for path in report or ():
        if path.suffix.lower() not in _BY_SUFFIX:
            raise UsageError(f"--report cannot tell a format from '{path.name}'. End it in {', '.join(_BY_SUFFIX)}.")
    if contract:
        checks = [_check_one(files, contract, contracts, partition)]
    else:
        checks = _check_matched(files, contracts, partition)
    for path in report or ():
        inputs = (file for delivery in checks for file in (*files, *delivery.paths.values()))
        if _resolve(path) in map(_resolve, inputs):
            raise UsageError(f"--report would overwrite {path}, which is being checked. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_render(checks, _BY_SUFFIX[path.suffix.lower()]) + "\n", "utf-8")
    write = say if format == "text" else print
    write(_render(checks, "quiet" if quiet else format))
    passed = sum(delivery.report.ok for delivery in checks)
    if len(checks) > 1 and not quiet:
        note(f"{passed:,} of {len(checks):,} deliveries passed.")
    raise typer.Exit(0 if passed == len(checks) else 1)


def _resolve(path: object) -> Path:
    return Path(str(path)).resolve()


def _check_one(files: list[str], contract: str, contracts: str | None, partition: str | None) -> "CheckResult":
    from gate_pipeline.catalog.folder import Catalog
    from gate_pipeline.producer.check import check_delivery

    chosen = Catalog(Settings.resolve(contracts).contracts).get(contract) if _is_dataset_name(contract) else contract
    return check_delivery(files, chosen, partition)


def _is_dataset_name(text: str) -> bool:
    return not Path(text).is_file() and text.replace("-", "_").isidentifier()


def _check_matched(files: list[str], contracts: str | None, partition: str | None) -> "list[CheckResult]":
    from gate_pipeline.catalog.folder import Catalog, in_dependency_order
    from gate_pipeline.files.listing import display_path
    from gate_pipeline.producer.file_matcher import check_deliveries

    folder = Settings.resolve(contracts).contracts
    if not folder.exists():
        raise UsageError("Name a contract with --contract, or a folder of them with --contracts.")
    loaded, broken = Catalog(folder).load()
    if broken:
        raise ContractError([problem for error in broken.values() for problem in error.problems])
    checks, unmatched = check_deliveries(files, in_dependency_order(loaded), partition)
    # A file that was asked for by name must never pass unchecked.
    named = [path for path in files if _resolve(path) in map(_resolve, unmatched)]
    if named or not checks:
        raise UsageError(
            f"No contract in {display_path(folder)} is for {(named or files)[0]}. Name the file or its folder "
            f"after a dataset ({', '.join(list(loaded)[:10]) or 'there is none'}), or give --contract."
        )
    if unmatched:
        listed = first_and_more([display_path(path) for path in unmatched], 10)
        note(printable(f"Not checked, for want of a contract: {listed}"))
    return checks


def _render(checks: "Sequence[CheckResult]", format: str) -> str:
    if format in _RENDERERS:
        return str(import_module(f"gate_pipeline.reports.{_RENDERERS[format]}").render(checks))
    from gate_pipeline.records.report import Report
    from gate_pipeline.reports.text import one_line, report_text

    renderers: dict[str, Callable[[Report], str]] = {"quiet": one_line, "text": report_text}
    render = renderers.get(format, Report.model_dump_json)
    return "\n".join(render(delivery.report) for delivery in checks)


@project_command
def infer(
    project: Project,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="Sample files or folders; a served dataset; or pandas dtypes or Spark printSchema text (- for stdin). "
            "With --connection, a query.",
        ),
    ],
    name: Annotated[str | None, typer.Option("--name", help="The dataset's name. Default: the file's.")] = None,
    owner: Annotated[str | None, typer.Option("--owner", metavar="TEAM", help="The team that answers for it.")] = None,
    output: Annotated[
        Path | None, options.path_option("--output", "-o", help="A new file to write. Default: stdout.")
    ] = None,
    sheet: Annotated[str | None, typer.Option("--sheet", help="The sheet of a workbook.")] = None,
    header: Annotated[
        str | None, typer.Option("--header", metavar="LINE", help="The header's line, or false if there is none.")
    ] = None,
    footer: Annotated[
        str | None, typer.Option("--footer", metavar="ROWS", help="How many rows at the end are not data.")
    ] = None,
    records: Annotated[str | None, typer.Option("--records", help="The key that holds a JSON reply's rows.")] = None,
    delimiter: Annotated[str | None, typer.Option("--delimiter", help="Unless , ; | or tab.")] = None,
    encoding: Annotated[str | None, typer.Option("--encoding", help="Unless Unicode or Windows-1252.")] = None,
    connection: Annotated[
        str | None, typer.Option("--connection", metavar="NAME", help="Run the query in GATE_CONNECTION_<NAME>.")
    ] = None,
) -> None:
    """Write a commented starter contract, which the sample passes.

    \b
    gate infer export.csv -o contracts/orders.yaml
    gate infer monday.csv tuesday.csv --name orders --owner shop-eng
    gate infer - --name orders < dtypes.txt
    gate infer "SELECT * FROM orders" --connection shop --name orders
    """
    from gate_pipeline.reports.text import one_line

    if output and output.exists():
        raise UsageError(f"{output} exists. Remove it, or choose another name.")
    given = {"sheet": sheet, "records": records, "delimiter": delimiter, "encoding": encoding}
    given |= {"header": header, "footer": footer}
    read_options = {key: text for key, text in given.items() if text}
    if connection is None:
        starter = _infer_from_arguments(project, files, name, owner, read_options)
    elif len(files) == 1 and name and not read_options:
        starter = _infer_from_query(connection, files[0], name, owner)
    else:
        raise UsageError("With --connection, give one query in quotes and --name, and no options for reading files.")
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(starter.text, "utf-8")
        note(f"Wrote {output}.")
    else:
        print(starter.text, end="", flush=True)
    if starter.report:
        note(f"The sample under this contract: {one_line(starter.report)}")


def _infer_from_arguments(
    project: Project, files: list[str], name: str | None, owner: str | None, read_options: dict[str, str]
) -> "StarterContract":
    from gate_pipeline.producer.infer.starter import from_files, from_printed_schema

    only = files[0] if len(files) == 1 else ""
    if starter := from_printed_schema(_read_schema_text(only), name, owner):
        return starter
    if only == "-":
        raise UsageError("This is not what pandas' dtypes or Spark's printSchema() prints. Give data as a file.")
    if _is_dataset_name(only) and not Path(only).exists():
        return _infer_from_served(project.gate, only, name, owner)
    return from_files(list(map(options.local_path, files)), name, owner, read_options)


def _infer_from_query(connection: str, query: str, name: str, owner: str | None) -> "StarterContract":
    from gate_pipeline.producer.infer.starter import from_query
    from gate_pipeline.sources.database.query import Query
    from gate_pipeline.sources.database.result_file import fetch_result

    return from_query(connection, query, name, owner, lambda bare, folder: fetch_result(Query.of(bare, {}), folder))


def _read_schema_text(given: str) -> str:
    """The text of stdin, or of a file small enough to be a printed schema."""
    from gate_pipeline.intake.charsets import preview

    if given == "-":
        return sys.stdin.read(_PRINTED_SCHEMA_BYTES)
    path = Path(given)
    return preview(path.read_bytes(), None) if path.is_file() and path.stat().st_size < _PRINTED_SCHEMA_BYTES else ""


def _infer_from_served(gate: "Gate", dataset: str, name: str | None, owner: str | None) -> "StarterContract":
    from gate_pipeline.contract.model import dataset_name
    from gate_pipeline.contract.quoting import quoted
    from gate_pipeline.operations.queries import stream_query
    from gate_pipeline.producer.infer.starter import from_batches
    from gate_pipeline.serving.delta.readers import table_names

    if dataset_name(dataset) not in table_names(gate.store.serving):
        raise UsageError(f"There is no file {dataset}, and no dataset of that name is served.")
    contract = gate.contract(dataset)
    columns = ", ".join(quoted(column.name) for column in contract.columns)
    rows = stream_query(gate, f"SELECT {columns} FROM {quoted(contract.dataset)}")
    classified = [column.name for column in contract.columns if column.classified]
    return from_batches(rows, name or dataset, owner or contract.owner.team, classified)
