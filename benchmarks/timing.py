"""Time whole processes, taking turns so that a slow minute hurts every one alike."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

_QUIET = {
    "TZ": "UTC",
    "SODA_CORE_TELEMETRY_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Command:
    arguments: Sequence[object]
    #: Raises unless the output is the right answer: a wrong one is not worth timing.
    verify: Callable[[str], object]
    #: Deleted before each turn.
    fresh: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def gate(*arguments: object) -> list[object]:
    return [Path(sys.executable).with_name("gate"), *arguments]


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"Expected {wanted}, but found {found}.")


def measure(command: Command) -> Cost:
    if command.fresh:
        shutil.rmtree(command.fresh, ignore_errors=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GATE_", "PYTHONDONT"))}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command.arguments)),
            stdout=out,
            stderr=err,
            env={**inherited, **_QUIET, **command.environment},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        output = out.read()
        if process.returncode not in ((0, 1) if output else (0,)):
            raise SystemExit(f"{' '.join(map(str, command.arguments))} failed:\n{err.read()[-2000:]}")
        command.verify(output)
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def typical(costs: Sequence[Cost]) -> Cost:
    """The median time and the highest peak."""
    return Cost(median(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def measure_in_turns(commands: Mapping[str, Command], rounds: int) -> dict[str, Cost]:
    turns = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: typical([turn[name] for turn in turns]) for name in commands}


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
