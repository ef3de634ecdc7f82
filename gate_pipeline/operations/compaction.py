"""Join the small files that appended deliveries leave in a served table."""

from functools import partial

from gate_pipeline.common import progress
from gate_pipeline.common.model import Model
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.errors import translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.operations.arguments import require_active_contract
from gate_pipeline.operations.failures import for_each_dataset
from gate_pipeline.serving.tables import tables_of
from gate_pipeline.steps.compact import build_compaction, plan, publish_compactions
from gate_pipeline.store.store import Store


class JoinedFiles(Model):
    partition: str | None
    #: How many of the dataset's own files became one.
    files: int
    rows: int


class Compaction(Model):
    dataset: str
    #: The release that serves the joined files, if any were.
    release: int | None = None
    joined: tuple[JoinedFiles, ...] = ()
    #: Why nothing was joined.
    reason: str | None = None


@translate_os_errors()
def compact(gate: Gate, dataset: str | None = None) -> list[Compaction]:
    """Join the small served files of a dataset, or of every one in mode append. No row changes."""
    store = gate.store
    if dataset:
        return [_compact_dataset(store, require_active_contract(gate, dataset).dataset)]
    released = ((name, store.ledger.released_contract(name)) for name in store.ledger.datasets())
    names = [name for name, contract in released if contract and not mode_of(contract).needs_no_compaction]
    return for_each_dataset(names, partial(_compact_dataset, store), "Compaction")


def _compact_dataset(store: Store, dataset: str) -> Compaction:
    release = store.ledger.release(dataset)
    contract = store.ledger.released_contract(dataset, release)
    if contract is None:
        return Compaction(dataset=dataset, reason="it serves nothing")
    if reason := mode_of(contract).needs_no_compaction:
        return Compaction(dataset=dataset, reason=reason)
    store.prepare()
    tables = tables_of(store, contract)
    groups = plan(store, dataset, release)
    proven, files = [], {}
    with progress.task("Compacting", len(groups)) as advance:
        for group in groups:
            proven.append(build_compaction(store, tables, group, release))
            files[proven[-1].generation] = group.files
            advance(1)
    # Also with none, since an earlier run may have died just after its release.
    released = publish_compactions(store, dataset, proven)
    if not released:
        reason = "another run has changed those files meanwhile" if groups else "no partition has several small files"
        return Compaction(dataset=dataset, reason=reason)
    joined = (JoinedFiles(partition=e.within or None, files=files[e.generation], rows=e.rows) for e in released)
    return Compaction(dataset=dataset, release=released[0].release, joined=tuple(joined))
