"""An Iceberg table as a `Target`. PyIceberg is imported only when it connects."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from gate_pipeline.common.extras import require_extra
from gate_pipeline.common.retry import retry
from gate_pipeline.serving.external import ExternalTarget, Mark
from gate_pipeline.serving.target import Comparison

if TYPE_CHECKING:
    from gate_pipeline.serving.iceberg.follower import Follower
    from gate_pipeline.serving.iceberg.table import ServedTable

T = TypeVar("T")


class IcebergTarget(ExternalTarget):
    _last_read: "ServedTable | None" = None

    def read_mark(self) -> Mark | None:
        self._last_read = self._connected(lambda follower: follower.read())
        return self._last_read.mark if self._last_read else None

    def unfinished(self) -> str | None:
        from gate_pipeline.serving.iceberg.inspection import pending_work

        return next(pending_work(self, self._last_read), None) if self._last_read else None

    def catch_up(self) -> None:
        self._connected(lambda follower: follower.catch_up())

    def compare(self) -> Comparison:
        return self._connected(lambda follower: follower.compare())

    def repair(self) -> None:
        self._connected(lambda follower: follower.repair())

    def forget_history(self) -> None:
        self._connected(lambda follower: follower.forget_history())

    def clean_up(self, dry_run: bool) -> dict[str, int]:
        return self._connected(lambda follower: follower.clean_up(dry_run))

    def _connected(self, work: Callable[["Follower"], T]) -> T:
        """Do the work, and again if a request or its reply was lost: each try begins by reading the table."""
        with require_extra("iceberg", "An Iceberg target"):
            from gate_pipeline.serving.iceberg.catalog import CatalogError, open_catalog
            from gate_pipeline.serving.iceberg.follower import Follower

        def attempt() -> T:
            with open_catalog(self.settings.server) as catalog:
                return work(Follower(self, catalog))

        return retry(attempt, lambda error: isinstance(error, CatalogError) and error.is_worth_retry)
