"""Commands that look at files. They need no store."""

from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli.app import ContractsOption, Format, FormatOption, PartitionOption, app
from gate_pipeline.cli.output import emit_reports


@app.command()
def check(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One delivery: files or a folder.")],
    contract: Annotated[str, typer.Option("--contract", metavar="C", help="A contract file, or a dataset's name.")],
    partition: PartitionOption = None,
    format: FormatOption = Format.text,
    contracts: ContractsOption = None,
) -> None:
    """Audit files against a contract, with no store: the producer's own gate.

    \b
    gate check export.csv --contract contracts/payments.yaml
    """
    from gate_pipeline.build.check import check
    from gate_pipeline.contract.catalog import Catalog
    from gate_pipeline.settings import Settings

    is_name = not Path(contract).is_file() and contract.replace("-", "_").isidentifier()
    chosen = Catalog(Settings.resolve(contracts).contracts).get(contract) if is_name else contract
    emit_reports([check(files, chosen, partition=partition)], format, "")
