"""A cache for what is derived from a contract, which never changes."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from gate_pipeline.contract.model import Contract

T = TypeVar("T")


def per_contract(derive: Callable[[Contract], T]) -> Callable[[Contract], T]:
    # By identity: hashing or comparing a contract costs as much as what is being saved.
    cache: dict[int, T] = {}

    @wraps(derive)
    def cached(contract: Contract) -> T:
        if (key := id(contract)) not in cache:
            cache[key] = derive(contract)
            weakref.finalize(contract, cache.pop, key, None)
        return cache[key]

    return cached
