"""Runs that a sensor, a schedule or a condition launched. They must not land files that are still being written."""

from collections.abc import Collection
from time import sleep
from time import time as clock

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.sources.arrivals import is_settling
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.sources.registry import source_of

#: Names the delivery sensor's request.
REQUEST_TAG = "gate/request"
#: Marks a run that first fetches what is new on a topic or after a cursor.
PULL_TAG = "gate/pull"
_UNATTENDED_TAGS = {REQUEST_TAG, "dagster/schedule_name", "dagster/sensor_name", "dagster/auto_materialize"}
_SETTLE_WAIT_SECONDS, _SETTLE_POLL_SECONDS = 900, 5


def is_unattended(context: dg.OpExecutionContext) -> bool:
    return bool(context.run.tags.keys() & _UNATTENDED_TAGS)


def wait_until_settled(
    context: dg.OpExecutionContext, gate: Gate, contract: Contract, partitions: Collection[str]
) -> None:
    """Hold an unattended run while its files are being written: a schedule or a queue starts it at any moment."""
    if not is_unattended(context):
        return
    settle = settings.SETTLE_SECONDS.read()
    source = source_of(gate.store, contract)
    deadline = clock() + max(_SETTLE_WAIT_SECONDS, 2 * settle)
    while True:
        with translate_os_errors():
            arrivals = [source.poll(key, settle, clock()) for key in partitions]
        if not any(arrival and arrival.kind == "settling" for arrival in arrivals):
            return
        if clock() > deadline:
            raise GateError("Its files are still changing, so nothing was landed. The sensor runs it once they settle.")
        context.log.info("Waiting: its files are still arriving.")
        sleep(_SETTLE_POLL_SECONDS)


def without_settling(context: dg.OpExecutionContext, contract: Contract, offers: list[Offer]) -> list[Offer]:
    """For an unattended run, the settled deliveries. It does not wait: in a feed, some file is always arriving."""
    if not is_unattended(context):
        return offers
    settle = settings.SETTLE_SECONDS.read()
    with translate_os_errors():
        settled = [offer for offer in offers if not is_settling(contract, offer, settle, clock())]
    if arriving := len(offers) - len(settled):
        context.log.info(f"Left to a later run, as still arriving: {plural(arriving, 'delivery')}.")
    return settled
