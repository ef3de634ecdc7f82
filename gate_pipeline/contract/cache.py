"""A cache for what is derived from a contract, which never changes."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from gate_pipeline.common.model import Model

M = TypeVar("M", bound=Model)
T = TypeVar("T")


def per_contract(derive: Callable[[M], T]) -> Callable[[M], T]:
    # By identity: hashing or comparing a contract costs as much as what is being saved.
    cache: dict[int, T] = {}

    @wraps(derive)
    def cached(contract: M) -> T:
        if (key := id(contract)) not in cache:
            cache[key] = derive(contract)
            weakref.finalize(contract, cache.pop, key, None)
        return cache[key]

    return cached
