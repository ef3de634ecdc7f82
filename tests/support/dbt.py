"""Programs of the environment that `make test-dbt` makes, which has dbt, dagster-dbt and this package."""

import os
import shutil
import subprocess
from pathlib import Path

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DAGSTER_DISABLE_TELEMETRY": "1",
}


def run_beside_dbt(folder, *command, **variables):
    program = shutil.which(os.environ.get("DBT", "dbt"))
    assert program, "Run make test-dbt, or name dbt's executable in DBT."
    programs = Path(program).absolute().parent
    activated = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "VIRTUAL_ENV": str(programs.parent)}
    environment = os.environ | NO_TELEMETRY | activated | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def dbt(project, *arguments, **variables):
    return run_beside_dbt(project.root, "dbt", *arguments, "--profiles-dir", ".", **variables)
