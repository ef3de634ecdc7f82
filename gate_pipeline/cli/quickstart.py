"""Commands for getting started: demo, init and ui."""

import os
import shlex
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gate_pipeline.cli.app import Project, app, project_command
from gate_pipeline.cli.output import note, say
from gate_pipeline.errors import UsageError


@project_command
def demo(project: Project) -> None:
    """Run the sample's story through Dagster. In an empty folder, it writes the sample first.

    \b
    gate demo
    """
    from gate_pipeline.orchestration.demo import run_demo

    run_demo(project.settings, say)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Default: this one.")] = Path()) -> None:
    """Start a project: a contract, a delivery that passes it, and a workspace for Dagster. It overwrites nothing.

    \b
    gate init my-gate
    """
    from gate_pipeline.sample.starter import write_starter

    for name in write_starter(folder, datetime.now(UTC).date()):
        say(f"Wrote {folder / name}")
    enter = f"cd {shlex.quote(str(folder))} && " if folder != Path() else ""
    note(f"Next: {enter}gate run orders    then  gate ui")


@project_command
def ui(
    project: Project,
    port: Annotated[int, typer.Option("--port", min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
) -> None:
    """Open Dagster, with its schedules and sensors, on this machine only. Stop it with Ctrl-C.

    It takes up new and edited contracts by itself.

    \b
    gate ui --port 3001
    """
    import socket
    import subprocess

    from gate_pipeline.catalog.folder import Catalog
    from gate_pipeline.orchestration.instance import environment

    settings = project.settings
    host = "127.0.0.1"
    for error in Catalog(settings.contracts).load()[1].values():
        note(str(error))
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise UsageError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}. Try --port {port + 1}."
        ) from None
    note(f"Dagster is starting at http://{host}:{port}")
    defaults = {"GATE_DAGSTER_URL": f"http://{host}:{port}", "PYTHONWARNINGS": "ignore"}
    serve = ["dev", "--module-name", "gate_pipeline.definitions", "--host", host, "--port", str(port)]
    # Started with a shell's &, it would inherit an ignored SIGINT, and then no signal would stop it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    reloader = ["gate_pipeline.cli.reloader", str(settings.contracts), f"http://{host}:{port}", str(os.getpid())]
    subprocess.Popen([sys.executable, "-m", *reloader], stdin=subprocess.DEVNULL)
    os.execve(sys.executable, [sys.executable, "-m", "dagster", *serve], defaults | os.environ | environment(settings))
