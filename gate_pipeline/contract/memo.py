"""A contract never changes, so what is derived from it is derived once."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from gate_pipeline.contract.model import Contract

T = TypeVar("T")


def per_contract(derive: Callable[[Contract], T]) -> Callable[[Contract], T]:
    # By identity: hashing or comparing a contract costs as much as what is being saved.
    known: dict[int, T] = {}

    @wraps(derive)
    def remembered(contract: Contract) -> T:
        if (key := id(contract)) not in known:
            known[key] = derive(contract)
            weakref.finalize(contract, known.pop, key, None)
        return known[key]

    return remembered
