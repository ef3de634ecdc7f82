"""Which release each target of `serve_to` shows. The server is asked, but never waited for."""

from time import monotonic

from gate_pipeline.common.model import Model
from gate_pipeline.common.parallel import start_daemon
from gate_pipeline.contract.targets import TargetKind
from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.serving.external import ANSWER_SECONDS, ExternalTarget, Mark
from gate_pipeline.serving.registry import external_targets
from gate_pipeline.store.store import Store

#: A server that hangs is not asked again for this long, so that many datasets on it cost one wait.
_SILENT_SECONDS = 30
_silent_until: dict[tuple[str, TargetKind, str], float] = {}


class TargetStatus(Model):
    #: Its connection or catalog, and its table: bi:analytics.orders.
    label: str
    kind: TargetKind
    audience: str | None = None
    #: The release that its readers get: 0 if it has no table yet, and None if that is not known.
    release: int | None = None
    #: True unless it is known to show the last release, with nothing unfinished.
    behind: bool = False
    #: Why it could not be asked, or cannot follow this ledger.
    problem: str | None = None
    #: What a sync has yet to do although its readers get the last release, such as deleting withdrawn files.
    unfinished: str | None = None


def target_statuses(store: Store, dataset: str, release: int) -> tuple[TargetStatus, ...]:
    return tuple(_status(target, release) for target in external_targets(store, dataset))


def _status(target: ExternalTarget, release: int) -> TargetStatus:
    status = TargetStatus(label=target.label, kind=target.settings.kind, audience=target.settings.audience)
    try:
        mark = _ask(target)
        target.require_follows(mark)
    except GateError as error:
        return status.model_copy(update={"behind": True, "problem": str(error)})
    shown = mark.release if mark else 0
    # A release may have been made and synced since the caller read the ledger.
    behind = shown < release or mark != target.mark_of(shown)
    unfinished = None if behind else target.unfinished()
    return status.model_copy(update={"release": shown, "behind": behind or bool(unfinished), "unfinished": unfinished})


def _ask(target: ExternalTarget) -> Mark | None:
    """Read the mark in a thread, which is abandoned if it hangs: no driver's timeouts cover every way of hanging."""
    server = (str(target.store.root), target.settings.kind, target.settings.server)
    silent = Unavailable("Its server does not answer.")
    began = monotonic()
    if began < _silent_until.get(server, float("-inf")):
        raise silent
    answer = start_daemon(target.read_mark)
    try:
        return answer.result(2 * ANSWER_SECONDS)  # It connects, and then asks.
    except TimeoutError:
        raise silent from None
    finally:
        if monotonic() - began >= ANSWER_SECONDS and (not answer.done() or answer.exception()):
            _silent_until[server] = monotonic() + _SILENT_SECONDS
