import os
import subprocess

import pytest

from tests.support.project import DAY, PAYMENTS, payments

pytestmark = pytest.mark.install

FILES = {
    "pyproject.toml": """
[project]
name = "shop"
version = "1"
[tool.dg]
directory_type = "project"
[tool.dg.project]
root_module = "shop"
""",
    "shop/__init__.py": "",
    "shop/defs/__init__.py": "",
    "shop/defs/orders.py": """
from pathlib import Path

import pyarrow as pa

from gate_pipeline.orchestration import gated_asset


@gated_asset(Path(__file__).parents[2] / "contracts/orders.yaml")
def orders():
    return pa.table({"id": ["o"], "amount": ["1.50"]})
""",
    "run.py": f"""
from pathlib import Path

import dagster as dg

defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
dg.Definitions.validate_loadable(defs)
for name in ("payments", "refunds", "orders"):
    assert defs.resolve_job_def(f"{{name}}_gate").execute_in_process(partition_key="{DAY}").success
print(*sorted(sensor.name for sensor in defs.sensors))
""",
}


def test_a_project_uses_the_component_twice_and_the_decorator_once(project, from_wheel):
    for name, text in FILES.items():
        project.write(name, text)
    for team, dataset in (("finance", "payments"), ("support", "refunds")):
        (project.root / f"contracts/{team}").mkdir()
        project.contract(PAYMENTS.replace("payments", dataset).replace("../", "../../"), name=f"{team}/{dataset}")
        project.deliver(payments(dataset), dataset=dataset)
        component = (
            f"type: gate_pipeline.orchestration.PublishGateComponent\nattributes: {{contracts: contracts/{team}}}\n"
        )
        project.write(f"shop/defs/{team}/defs.yaml", component)
    own = "\n".join(line for line in PAYMENTS.replace("payments", "orders").splitlines() if "source" not in line)
    project.contract(own, name="orders")
    environment = os.environ | {"PYTHONPATH": str(project.root)}
    ran = subprocess.run(
        [from_wheel / "python", "run.py"], cwd=project.root, env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    assert ran.stdout.split() == [
        f"{prefix}_{job}" for prefix in ("finance", "orders", "support") for job in ("deliveries", "watch")
    ]
    assert [project.served(dataset=name) for name in ("payments", "refunds", "orders")] == [
        ["payments"],
        ["refunds"],
        ["o"],
    ]
