"""Choose how a landing is built: here or on Spark, whole, split or routed."""

from gate_pipeline.builder.generation import build
from gate_pipeline.builder.on_spark import build_on_executors
from gate_pipeline.builder.routing import Router
from gate_pipeline.builder.screening import BackgroundScreen
from gate_pipeline.builder.split import split_delivery
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.files import folders
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.records.events import Landed
from gate_pipeline.records.manifest import Manifest, WriterSettings


def build_landing(
    contract: Contract,
    delivery: Delivery,
    landed: Landed,
    folder: Location,
    writer: WriterSettings,
    *,
    screen: BackgroundScreen | None = None,
) -> Manifest:
    """Build a landing, whose stored files are `delivery`."""
    partitioning = partitioning_of(contract)
    split = False
    router = None
    if is_delivery(landed.partition):
        partition = partitioning.of_delivery(landed.given, landed.arrived)
        if mode_of(contract).serves_deliveries:
            router = Router(contract, landed.given, landed.arrived)
        else:  # The audiences get the merged table.
            contract = contract.model_copy(update={"audiences": {}})
    else:
        partition = partitioning.find(landed.partition)
        split = landed.origin == "split"
        if contract.engine == "spark" and not split:
            return build_on_executors(contract, delivery, partition, folder, writer)
    with folders.local_stand_in(folder) as local:
        if split:
            assert partition
            own = split_delivery(contract, delivery, [partition], lambda _: local, always=True, writer=writer)
            manifest = own.manifests[partition.key]
        else:
            manifest = build(contract, delivery, partition, local, writer, screen=screen, router=router)
        folders.upload_files(local, folder)
    return manifest
