"""Real processes, forked from a server that has imported the package but never used DuckDB or deltalake."""

import multiprocessing
import os
import signal
import traceback
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partialmethod

import sqlalchemy as sa
from deltalake import DeltaTable

from gate_pipeline import Gate
from gate_pipeline.files import cache
from gate_pipeline.serving.delta import log
from tests.support.project import Project

#: Seconds after which a process counts as hung.
PATIENCE = 300
KILLED = "killed"

CONTEXT = multiprocessing.get_context("forkserver")
# A child runs the main module again, which imports pytest.
CONTEXT.set_forkserver_preload(
    ["pytest", "pyarrow.dataset", "sqlalchemy.dialects.sqlite", "sqlite3"]
    + [f"pyiceberg.{name}" for name in ("catalog.rest", "catalog.sql", "io.pyarrow")]
    + [f"gate_pipeline.{name}" for name in ("cli", "operations", "producer.check", "intake.formats.delimited")]
)


def _answer(pipe, job, arguments):
    pipe.send(None)
    try:
        pipe.send((job(*arguments), None))
    except Exception:
        pipe.send((None, traceback.format_exc()))


class Child:
    def __init__(self, process, pipe):
        self.process, self.pipe = process, pipe

    def result(self, patience=PATIENCE):
        """What its job returned, or KILLED."""
        assert self.pipe.poll(patience), "the process hangs"
        try:
            value, error = self.pipe.recv()
        except EOFError:
            self.process.join(PATIENCE)
            assert self.process.exitcode == -signal.SIGKILL
            return KILLED
        assert error is None, error
        return value


@contextmanager
def started(job, *arguments):
    """A process that has begun its job, and does not outlive the block."""
    ours, theirs = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=_answer, args=(theirs, job, arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        child = Child(process, ours)
        assert ours.poll(PATIENCE), "the process does not start"
        ours.recv()
        yield child
    finally:
        if process.is_alive():
            process.kill()
        process.join(PATIENCE)
        ours.close()


def finished(job, *arguments):
    with started(job, *arguments) as child:
        return child.result()


def with_environment(environment, job, *arguments):
    """A job: another job with these variables. A child has only those that were set when the first one started."""
    os.environ.clear()
    os.environ.update(environment)
    return job(*arguments)


def commands(root, lines, ahead=None):
    """A job: run `gate` with each line's words, on a clock that is `ahead` of the real one."""
    project = Project(root)
    if ahead:
        Gate.__init__ = partialmethod(Gate.__init__, clock=lambda: datetime.now(UTC) + ahead)
    return [project.cli(*line.split()) for line in lines]


def succeed(root, *lines, ahead=None):
    results = finished(commands, root, lines, ahead)
    assert [each.code for each in results] == [0] * len(lines), results
    return results


def killed_at_write(root, line, ahead, nth, describe=str):
    """A job: run a command and die at its nth write. If it has no such write, return the names of all, described."""
    writes = []

    def reach(name):
        if len(writes) == nth:
            die()
        writes.append(describe(name))

    watch_writes(reach)
    [ran] = commands(root, [line], ahead)
    assert ran.code == 0, ran
    return writes


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def watch_writes(reach):
    """From now on, call `reach` with the name of each write that is about to be made, or was just committed."""

    def watch(owner, attribute, name, also_after=False):
        real = getattr(owner, attribute)

        def watched(*arguments, **options):
            reach(name)
            result = real(*arguments, **options)
            if also_after:
                reach(f"after {name}")
            return result

        setattr(owner, attribute, watched)

    cache.private_folder()  # Making it deletes what earlier kills left, which must not change the count.

    def at_commit(name):
        return lambda _connection, _cursor, statement, *_: reach(name) if statement == "COMMIT" else None

    for attribute, name in {"fsync": "fsync", "replace": "rename", "rename": "rename", "rmdir": "unlink"}.items():
        watch(os, attribute, name)
    watch(os, "unlink", "unlink")
    watch(DeltaTable, "create_write_transaction", "Delta commit", also_after=True)
    watch(log, "create_table_with_add_actions", "Delta commit", also_after=True)
    sa.event.listen(sa.Engine, "before_cursor_execute", at_commit("ledger commit"))
    sa.event.listen(sa.Engine, "after_cursor_execute", at_commit("after ledger commit"))
