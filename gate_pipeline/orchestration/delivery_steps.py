"""The steps of a dataset in mode append or merge, where one run takes many deliveries.

Each delivery is judged against those that were published before it, and a refused one must not stop the rest. So the
last step audits and publishes them in turn, and then shows the checks of every partition that they touched.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partition_key
from gate_pipeline.contract.units import delivery_of, unit_label
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.operations.deliveries import run_offers
from gate_pipeline.operations.monitoring.status import dataset_status
from gate_pipeline.orchestration import event_log, events
from gate_pipeline.orchestration.assets import Steps
from gate_pipeline.orchestration.display.expected import expected_state
from gate_pipeline.orchestration.display.refresh import refresh_from_step
from gate_pipeline.orchestration.failures import conclude
from gate_pipeline.orchestration.hints import DELIVERY_TAG
from gate_pipeline.orchestration.partitions import dagster_key
from gate_pipeline.orchestration.scope import Scope
from gate_pipeline.orchestration.unattended import is_unattended, without_settling
from gate_pipeline.sources import offers
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.sources.paths import Data
from gate_pipeline.steps import land
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.delivery_names import resolve_name
from gate_pipeline.store.landings import Landing

#: The label of the names that a step hands on.
_DELIVERIES = "deliveries of this run"


def steps_of(scope: Scope, contract: Contract) -> Steps:
    return (DeliverySteps if mode_of(contract).by_delivery else Steps).of(scope, contract)


class DeliverySteps(Steps):
    def land(
        self, context: dg.OpExecutionContext, data: Data, correction: bool = False, delivery: str | None = None
    ) -> dg.MaterializeResult[Any]:
        store, contract = self.gate.store, self.contract
        name = delivery or context.run.tags.get(DELIVERY_TAG)
        with self.delivering(context), ExitStack() as stack:
            key = partition_key(contract, self._partition(context) or None, store.now()) or None
            if data is None and name is None:
                activate(store, contract)
                chosen = self._waiting(context, key)
            else:
                chosen = stack.enter_context(land.offered(store, contract, key, data, name))
            named = not is_unattended(context)
            landings = [land.land_delivery(store, contract, offer, correction, named) for offer in chosen]
        for note in filter(None, (landing.note for landing in landings)):
            context.log.warning(self.hints.text(note))
        last = landings[-1].event
        metadata = events.landed_metadata(last) | _handed_on(landings)
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(events.landed_version(last)))

    def _waiting(self, context: dg.OpExecutionContext, key: str | None) -> list[Offer]:
        """What is new, undecided or refused in the partition, or else its last delivery."""
        store, contract = self.gate.store, self.contract
        partitions = [key] if key else None
        land.pull(store, contract)
        waiting = offers.pending(store, contract, partitions)
        if key is None:
            by_name = {offer.name: offer for offer in (*offers.refused(store, contract), *waiting)}
            waiting = [by_name[name] for name in sorted(by_name)]
        return without_settling(context, contract, waiting) or [self._latest(key)]

    def _latest(self, key: str | None) -> Offer:
        store, contract = self.gate.store, self.contract
        served = (each for each in store.ledger.deliveries(contract.dataset) if not key or key in each.partitions)
        if newest := max(served, key=lambda pointer: pointer.release, default=None):
            return Offer(delivery_of(newest.unit) or "")
        if offer := offers.latest(store, contract, key):
            return offer
        raise MissingDelivery(offers.why_none(store, contract, key))

    def candidate(self, context: dg.OpExecutionContext) -> dg.MaterializeResult[Any]:
        with self.calling(context):
            landings = self._landings(context, self.keys.raw)
            for landing in landings:
                generation = self.gate.build(landing)
        metadata = events.built_metadata(generation.event) | _handed_on(landings)
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(generation.id))

    def audit(self, context: dg.OpExecutionContext, outputs: Mapping[str, str]) -> Iterator[Any]:
        yield from (dg.Output(None, output_name=name) for name in outputs.values())
        if self.keys.served in context.job_def.asset_layer.selected_asset_keys:
            context.log.info("The next step audits each delivery against those before it, and shows the results.")
            return
        with self.calling(context):
            landings = self._landings(context, self.keys.candidate)
            reports = [self.gate.audit(self.gate.build(landing)) for landing in landings]
            conclude(context, self.hints, reports, "deliveries would not be published")
        refresh_from_step(self, context, None, failing=False)

    def publish(self, context: dg.OpExecutionContext) -> Iterator[Any]:
        with self.calling(context, last=True):
            chosen = [Offer(name) for name in self._names(context, self.keys.candidate)]
            reports = list(run_offers(self.gate, self.contract, chosen))
            conclude(context, self.hints, reports, "deliveries were not published")
            state = expected_state(self, dataset_status(self.gate.store, self.contract))
        own = state.partitions.get(self._partition(context))
        if own and own.served:
            outcome = "published" if any(report.outcome == "published" for report in reports) else "unchanged"
            metadata = state.served_metadata(own, outcome)
            yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(own.served_version))
        refresh_from_step(self, context, None, failing=False)

    def _names(self, context: dg.OpExecutionContext, upstream: dg.AssetKey) -> list[str]:
        """The deliveries that this run's `upstream` asset names, or else those in the store that are not served."""
        store, contract = self.gate.store, self.contract
        key = self._partition(context) or None
        activate(store, contract)
        if own := event_log.of_run(context.instance, context.run, upstream, dagster_key(contract, key)):
            return [resolve_name(store, contract.dataset, name) for name in own.metadata[_DELIVERIES]]
        undecided = (each for each in offers.undecided(store, contract) if not key or each.given in (None, key))
        names = {delivery_of(landed.partition) or "" for landed in undecided}
        names |= {offer.name for offer in offers.refused(store, contract, [key] if key else None)}
        return sorted(names) or [self._latest(key).name]

    def _landings(self, context: dg.OpExecutionContext, upstream: dg.AssetKey) -> list[Landing]:
        names = self._names(context, upstream)
        return [land.land_delivery(self.gate.store, self.contract, Offer(name), False, False) for name in names]

    def _affected(self, context: dg.OpExecutionContext) -> None:
        self._partition(context)  # It refuses a range of partitions.


def _handed_on(landings: Sequence[Landing]) -> events.Metadata:
    return {_DELIVERIES: dg.MetadataValue.json([unit_label(each.event.partition) for each in landings])}
