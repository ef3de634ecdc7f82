"""What is asked of the gate, in a form that another process can be handed, and the process that dies over it."""

import os
import threading
from functools import partial

from gate_pipeline import Gate, check, operations
from gate_pipeline.reports.rows import export_rows
from tests.support.processes import die, watch_writes


def command(function, *arguments, **options):
    """A call that still lacks its first argument, the gate."""
    return partial(_call, function, arguments, options)


def _call(function, arguments, options, gate):
    return function(gate, *arguments, **options)


def run_deliveries(gate, *arguments, **options):
    return list(operations.run_deliveries(gate, *arguments, **options))


def check_file(gate, dataset, file, partition):
    return check(file, gate.contract(dataset), partition=partition)


def export(gate, dataset, file, **naming):
    export_rows(operations.failing_rows(gate, dataset, **naming), file)


def open_gate(root, clock):
    return Gate(root / "contracts", root / "data/store", clock=clock)


def killed_during(call, root, now, nth, delay):
    """A job: make the call, and die `delay` seconds after its nth write begins. A delay reaches into the libraries."""
    os.chdir(root)
    writes = []

    def reach(name):
        if len(writes) == nth and not delay:
            die()
        if len(writes) == nth:
            threading.Timer(delay, die).start()
        writes.append(name)

    watch_writes(reach)
    call(open_gate(root, lambda: now))
    return len(writes)
