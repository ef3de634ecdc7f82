"""The `gate` command: arguments and exit codes only.

Commands import what they need when they run, so that `gate check` and `--help` start quickly.
"""

import atexit
import gc
import os
import sys
from importlib import import_module

from gate_pipeline.cli.app import app
from gate_pipeline.errors import GateError

#: The modules that add commands, in the order that `--help` lists them.
_COMMANDS = (
    "project",
    "run",
    "read",
    "waivers",
    "upkeep",
    "report",
    "check",
    "contracts",
    "changes",
)

for _module in _COMMANDS:
    import_module(f"{__name__}.{_module}")


def main(arguments: list[str] | None = None) -> None:
    given = _own_process() if arguments is None else arguments
    debug = "--debug" in given
    try:
        app([each for each in given if each != "--debug"], prog_name="gate")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if debug:
            raise
        if isinstance(error, GateError):
            _fail(str(error), error.exit_code)
        if isinstance(error, OSError):
            _fail(f"{error.strerror or error}{f' ({error.filename})' if error.filename else ''}.", 3)
        _fail(f"The gate failed unexpectedly ({type(error).__name__}). Add --debug to see where and why.", 3)


def _own_process() -> list[str]:
    """The arguments, after settings that save a fifth of the start-up but are not ours to make in another's process."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that spin, and are never used.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    return sys.argv[1:]


def _fail(message: str, code: int) -> None:
    from gate_pipeline.reports.wording import printable

    print("\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(code)
