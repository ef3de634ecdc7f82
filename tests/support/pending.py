"""A whole search for work at once, as the sensor makes it over several ticks."""

from gate_pipeline.contract.partitions import sorted_keys
from gate_pipeline.operations.pending import search


def pending_runs(store, contract, settle_seconds, now):
    """The units to run, in date order."""
    runs = {}
    for _, run, error in search(store, contract, settle_seconds, now):
        if error:
            raise error
        if run:
            runs[run.partition] = run
    return [runs[key] for key in sorted_keys(runs)]
