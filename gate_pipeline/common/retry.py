"""How long to keep asking a server that does not answer."""

import random
import time

from gate_pipeline import settings


class RetryBudget:
    """One server's. An outage is waited out once, and not again for each partition of a range."""

    def __init__(self) -> None:
        self._since = self._last = float("-inf")

    @property
    def seconds(self) -> int:
        return settings.RETRY_SECONDS.read()

    def answered(self) -> None:
        self._last = float("-inf")

    def wait(self, began: float) -> bool:
        """After a try that began then, by `time.monotonic`, has failed: pause, or return False to give up."""
        now = time.monotonic()
        if began - self._last > max(self.seconds, 5):
            self._since = now
        self._last = now
        if (down := now - self._since) >= self.seconds:
            return False
        time.sleep(min(0.05 + down / 2, 2) * random.uniform(0.5, 1))
        return True
