"""The retry policy: a request waits out an outage for GATE_RETRY_SECONDS, and a larger step gets `ATTEMPTS` tries."""

import random
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from gate_pipeline import settings
from gate_pipeline.errors import Interrupted

P = ParamSpec("P")
T = TypeVar("T")

ATTEMPTS = 4


class RetryBudget:
    """Retry budget for one server, shared between calls, so that an outage is waited out only once."""

    def __init__(self) -> None:
        self._outage_start = float("-inf")
        self._last_failure = float("-inf")

    @property
    def seconds(self) -> int:
        return settings.RETRY_SECONDS.read()

    def reset(self) -> None:
        """Call when the server has answered."""
        self._last_failure = float("-inf")

    def wait(self, began: float) -> bool:
        """Pause after a failed request that began then, by `time.monotonic`. False means give up."""
        now = time.monotonic()
        if began - self._last_failure > max(self.seconds, 5):
            self._outage_start = now
        self._last_failure = now
        outage = now - self._outage_start
        if outage >= self.seconds:
            return False
        time.sleep(min(0.05 + outage / 2, 2) * random.uniform(0.5, 1))
        return True


def retry(step: Callable[[], T], is_worth_retry: Callable[[Exception], bool]) -> T:
    """Give a step `ATTEMPTS` tries, as long as it fails in a way that is worth another."""
    for _ in range(ATTEMPTS - 1):
        try:
            return step()
        except Exception as error:
            if not is_worth_retry(error):
                raise
    return step()


def retry_if_interrupted(step: Callable[P, T]) -> Callable[P, T]:
    """Start a step again when a broken connection has cost it a transaction or a lock."""

    @wraps(step)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        return retry(lambda: step(*args, **kwargs), lambda error: isinstance(error, Interrupted))

    return retrying
