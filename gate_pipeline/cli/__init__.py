"""The `gate` command: arguments and exit codes only.

Commands import what they need when they run, so that `gate check` and `--help` start quickly.
"""

import atexit
import gc
import os
import sys
from importlib import import_module

from gate_pipeline.cli.app import app
from gate_pipeline.cli.output import note, printable
from gate_pipeline.common.backlog import tolerate_behind
from gate_pipeline.contract.time_limit import has_abandoned_statement
from gate_pipeline.errors import GateError, explain_os_error

#: The modules that add commands, in the order that `--help` lists them.
_MODULES = ("quickstart", "run", "inspection", "refusals", "upkeep", "monitoring", "producer", "contracts", "approvals")

for _module in _MODULES:
    import_module(f"{__name__}.{_module}")


def main(arguments: list[str] | None = None) -> None:
    if arguments is not None:
        return _run(arguments)
    _tune_process()
    try:
        return _run(sys.argv[1:])
    except SystemExit as ending:
        if has_abandoned_statement() and isinstance(ending.code, int):
            # DuckDB aborts the process if Python shuts down while it runs a statement.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(ending.code)
        raise


def _run(arguments: list[str]) -> None:
    try:
        _run_command([argument for argument in arguments if argument != "--debug"])
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if "--debug" in arguments:
            raise
        if isinstance(error, GateError):
            _fail(str(error), error.exit_code)
        if isinstance(error, OSError):
            _fail(str(explain_os_error(error)), 3)
        _fail(f"The gate failed unexpectedly ({type(error).__name__}). Add --debug to see where and why.", 3)


def _run_command(arguments: list[str]) -> None:
    """A target that is behind stops nothing. The command prints all its results, and then fails."""
    with tolerate_behind() as backlog:
        try:
            app(arguments, prog_name="gate")
        except SystemExit:
            backlog.raise_if_any()
            raise
        except GateError:
            if behind := backlog.error():
                note(printable(*str(behind).splitlines()))
            raise


def _tune_process() -> None:
    """Save a fifth of the start-up time. These settings are global, so a host program's process is left alone."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that spin, and are never used.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _fail(message: str, code: int) -> None:
    note(printable(*message.splitlines()))
    sys.exit(code)
