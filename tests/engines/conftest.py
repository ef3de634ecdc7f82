"""One real Spark for the whole run: two executors in processes of their own, on 127.0.0.1."""

import os
import shutil
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import pytest

from gate_pipeline.audit import runner
from gate_pipeline.engines.spark import sessions
from gate_pipeline.engines.spark.engine import Spark
from tests.support.services import free_ports

CLUSTER = "local-cluster[2,1,1024]"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, seaweed):
    """Its driver is also a Spark Connect server, whose URL this gives."""
    import pyspark

    folder, [port] = tmp_path_factory.mktemp("spark"), free_ports(1)
    quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.driver.extraJavaOptions": quick,
        "spark.executor.extraJavaOptions": quick,
        "spark.sql.warehouse.dir": folder / "warehouse",
        "spark.python.daemon.module": "tests.support.spark_daemon",
        "spark.task.maxFailures": 1,
        "spark.locality.wait": 0,
        "spark.driver.maxResultSize": "1m",
        # The gate must give the same results whatever a cluster's defaults are.
        "spark.sql.ansi.enabled": "false",
        "spark.sql.session.timeZone": "Asia/Kathmandu",
        "spark.sql.caseSensitive": "true",
    }
    (folder / "spark-defaults.conf").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    shutil.copy(Path(sessions.__file__).with_name("log4j2.properties"), folder)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in seaweed.environment().items():  # The executors inherit it.
            patch.setenv(name, value)
        patch.setenv("SPARK_CONF_DIR", str(folder))
        patch.setenv("SPARK_HOME", str(Path(pyspark.__file__).parent))
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("GATE_SPARK", os.environ.get("TEST_SPARK", CLUSTER))
        session = sessions.session()
    yield f"sc://127.0.0.1:{port}"
    session.stop()


@pytest.fixture
def spark(cluster, monkeypatch):
    monkeypatch.setenv("GATE_SPARK", os.environ.get("TEST_SPARK", CLUSTER))
    return sessions.session()


@pytest.fixture
def audited_twice(spark, monkeypatch, request):
    """Every audit is made on Spark as well, and must find the same. Gives the rules that Spark refused."""
    refused, measure = set(), runner.measure
    # Of a test that draws twenty random deliveries, every fifth.
    turns = cycle([False] * 4 + [True] if "plain_python" in request.node.name else [True])

    def twice(context, *chosen):
        found = measure(context, *chosen)
        if not next(turns):
            return found
        with Spark(context.contract.timezone, context.contract.timeout_seconds) as engine:
            again = measure(replace(context, engine=engine, _defined=set()), *chosen)
        for ours, theirs in zip(found, again, strict=True):
            if "Spark cannot run" in theirs.message:
                refused.add(ours.id)
            elif ours.status == "errored" and "could not be evaluated" in ours.message:
                assert (theirs.status, theirs.transient) == ("errored", ours.transient), theirs.message
            else:
                assert theirs.model_dump() == ours.model_dump()
        return found

    for module in ("producer.check", "steps.audit"):
        monkeypatch.setattr(f"gate_pipeline.{module}.measure", twice)
    return refused
