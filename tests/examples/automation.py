"""Run in a copy of examples/shop: writes what automation requests after each delivery of one partition."""

import json
import shutil
from pathlib import Path

import dagster as dg
from shop.definitions import defs

PARTITION = dg.MultiPartitionKey({"date": "2026-10-01", "region": "us"})

definitions = defs()
repository = definitions.get_repository_def()
instance = dg.DagsterInstance.ephemeral()
tick = dg.evaluate_automation_conditions(definitions, instance)
requested = {}
for step in ("bad", "repaired", "bad again"):
    shutil.copytree(f"deliveries/{step.split()[0]}", "data/incoming", dirs_exist_ok=True)
    repository.get_job("orders_gate").execute_in_process(
        partition_key=PARTITION, instance=instance, raise_on_error=False
    )
    # The sensor reports events of its own, and none of them may pass for a release.
    context = dg.build_sensor_context(instance=instance, repository_def=repository)
    watched = repository.get_sensor_def("gate_watch").evaluate_tick(context)
    for event in watched.asset_events:
        instance.report_runless_asset_event(event)
    tick = dg.evaluate_automation_conditions(definitions, instance, cursor=tick.cursor)
    keys = repository.asset_graph.get_all_asset_keys()
    requested[step] = [key.to_user_string() for key in keys if tick.get_num_requested(key)]
Path("requested.json").write_text(json.dumps(requested))
