"""Step 2, build: turn a landing into an immutable generation of typed Parquet files."""

import time
from contextlib import ExitStack
from dataclasses import replace

from gate_pipeline.builder import parquet_options
from gate_pipeline.builder.dispatch import build_landing
from gate_pipeline.builder.screening import BackgroundScreen
from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.records.events import Built
from gate_pipeline.records.manifest import WriterSettings
from gate_pipeline.store import generations, hash_keys, raw
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.store import Store

#: From this size, a delivery's rows are judged while they are written, and are encoded for speed.
LARGE_BYTES = 16 << 20


@translate_os_errors()
@retry_if_interrupted
def build(store: Store, landing: Landing) -> Generation:
    """Type the landed rows, and set aside those that fail a quarantine rule. An existing generation is reused."""
    if existing := generations.find_built(store, landing):
        return existing
    started = time.perf_counter()
    contract, landed = landing.contract, landing.event
    hash_keys.require_same_keys(store, contract)
    delivery = raw.verified_delivery(store, landing)
    is_large = sum(file.bytes for file in landed.files) >= LARGE_BYTES
    writer = _writer_settings(store, landing, is_large)
    with generations.workspace(store, contract) as folder, ExitStack() as stack:
        screen = BackgroundScreen(contract, stack)
        manifest = build_landing(contract, delivery, landed, folder, writer, screen=screen if is_large else None)
        generations.require_same_split(store, landing, manifest)
        screen.end()
        generation = generations.store_generation(store, landing, folder, manifest, time.perf_counter() - started)
        built_here = generation.seconds is not None
        return replace(generation, screening=screen.result()) if built_here else generation


def _writer_settings(store: Store, landing: Landing, is_large: bool) -> WriterSettings:
    # A generation whose files were lost must get the same bytes again.
    if earlier := store.ledger.last(landing.contract.dataset, Built, subject=generations.generation_id(store, landing)):
        return earlier.manifest.writer
    return parquet_options.LARGE_WRITER if is_large else parquet_options.CURRENT_WRITER
