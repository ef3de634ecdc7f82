"""A query with `source.cursor`: the rows that have changed, as deliveries for mode merge."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.rules import APPROVAL_RULE_ID
from gate_pipeline.contract.units import delivery_unit
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.records.events import Decided, Landed
from gate_pipeline.sources.database.cursor_column import CursorColumn
from gate_pipeline.sources.database.query import Query
from gate_pipeline.sources.database.result_file import fetch_result, read_result, result_schema
from gate_pipeline.sources.database.row_digests import digest_as_text
from gate_pipeline.sources.database.source import DatabaseSource
from gate_pipeline.sources.source import Arrival, Cursor, Fetched
from gate_pipeline.store import gaps, landings

#: How often the sensor runs a query that has no schedule.
POLL_SECONDS = 300
_NUMBERS = range(1, 10**8)


class ChangesSource(DatabaseSource):
    """Deliveries are numbered. The last one is fetched again, under its name, until it is merged or given up.

    So the cursor never passes a row that is not in the table, unless someone decided so. A landing's position has:

    - `cursor`: the column and the start under which it was read;
    - `from` and `to`: the highest value that had been read before it and with it, each empty for none;
    - `rows`: the digest of its rows;
    - `tails`: the digests of what the next query gives if nothing changes, with `>=` and with `>`.
    """

    is_pulled = True
    pulls_corrections = True

    def why_empty(self) -> str:
        return "the query gives no rows"

    def poll_feed(self, now: float) -> Arrival | None:
        """Not while a refusal holds the feed: each try would fetch and land all that has piled up behind it."""
        contract = self.contract
        if contract.schedule or contract.status == "draft":
            return None
        if any(not self._is_skipped(refusal) for refusal in gaps.refusals(self.store, contract).values()):
            return None
        return Arrival("files", "it is time to query for changes", str(int(now // POLL_SECONDS)))

    def pull(self, scratch: Path) -> Iterator[tuple[str, Fetched]]:
        now = self.store.now()
        column = CursorColumn(self.contract)
        number = bisect_left(_NUMBERS, True, key=lambda each: self._landing(each) is None)
        last = self._landing(number)
        if last and self.is_newly_waived(last):
            return
        known = last.position if last and last.position and last.position.get("cursor") == column.identity else {}
        is_again = last is not None and not self._is_passed(last)
        highest = known.get("from" if is_again else "to", "")
        query = Query.of(self.contract, {"cursor": column.bound(highest), "now": now})
        path = fetch_result(query, scratch)
        schema = result_schema(path)
        column.require_ordered(schema, query.connection.kind == "sqlite")
        rows = digest_as_text(schema, read_result(path))
        if rows == known.get("rows"):
            return
        if not is_again and (rows in known.get("tails", "").split() or not any(map(len, read_result(path)))):
            return
        reached = column.highest(read_result(path), highest, now)

        def tail(compare: Callable[..., pa.Array]) -> str:
            return digest_as_text(schema, (column.rows_after(batch, reached, compare) for batch in read_result(path)))

        tails = f"{tail(pc.greater_equal)} {tail(pc.greater)}"
        position = {"cursor": column.identity, "from": highest, "to": reached, "rows": rows, "tails": tails}
        fetched = Fetched(Delivery([Input(path.name, path)]), Cursor(self.query, position=position))
        yield _name(number if is_again else number + 1), fetched

    def _landing(self, number: int) -> Landed | None:
        return landings.last_from_source(self.store, self.contract.dataset, delivery_unit(_name(number)))

    def _is_passed(self, landed: Landed) -> bool:
        """Whether the landing was merged, corrected by hand, withdrawn or skipped."""
        ledger, dataset = self.store.ledger, self.contract.dataset
        pointer = ledger.pointer(dataset, landed.partition)
        if pointer and max(pointer.landing, pointer.barred) >= landed.landing:
            return True
        decided = ledger.last(dataset, Decided, partition=landed.partition, landing=landed.landing)
        return decided is not None and self._is_skipped(decided)

    def _is_skipped(self, decided: Decided) -> bool:
        """Whether `on_refusal: skip` lets the feed pass it. Its rows must be at fault, not the contract or a rule."""
        faults = [fault for fault in decided.faults if fault.blocking]
        unjudged = any(fault.id == APPROVAL_RULE_ID or fault.status == "errored" for fault in faults)
        return not self.contract.delivery.holds and decided.outcome == "blocked" and bool(faults) and not unjudged


def _name(number: int) -> str:
    return f"changes-{number:08}"
