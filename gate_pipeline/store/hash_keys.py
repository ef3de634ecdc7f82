"""An audience's hashes must all be made with one secret, or new rows would silently stop matching the served ones."""

from collections.abc import Mapping

from gate_pipeline.audit.audience_sql import hash_key, key_id
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.records.events import Built
from gate_pipeline.store.store import Store


def require_same_keys(store: Store, contract: Contract) -> None:
    """Refuse to build if a secret in the environment is not the one that the served rows were hashed with."""
    _require_keys(store, contract, {name: key_id(hash_key(audience)) for name, audience in contract.audiences.items()})


def require_built_with_served_keys(store: Store, contract: Contract, built: Built) -> None:
    """The same for a generation, which may have been built before the rows that are served now."""
    _require_keys(store, contract, {audience.name: audience.key for audience in built.manifest.audiences})


def _require_keys(store: Store, contract: Contract, keys: Mapping[str, str | None]) -> None:
    if not any(keys.values()):
        return
    for pointer in store.ledger.served(contract.dataset, limit=1):
        released = store.ledger.released_contract(contract.dataset, pointer.release)
        assert released
        for audience in pointer.audiences:
            if audience.key and keys.get(audience.name) not in (None, audience.key):
                variable = contract.audiences[audience.name].key
                if released.audiences[audience.name].key == variable:
                    raise UsageError(
                        f"{variable} is not the secret that the audience {audience.name} was hashed with so far. "
                        "Restore it. To change the secret, name a new variable under the audience's 'key'."
                    )


def require_keys_of(contract: Contract, built: Built) -> None:
    """Refuse to build a generation again unless the environment has the secrets that it was hashed with."""
    for each in built.manifest.audiences:
        audience = contract.audiences[each.name]
        if each.key and each.key != key_id(hash_key(audience)):
            raise UsageError(f"{audience.key} is not the secret that {built.generation} was hashed with. Restore it.")


def built_with_wrong_key(store: Store, contract: Contract, built: Built) -> bool:
    """Whether the generation was never served and has another secret than today's, so that it never could be."""
    audiences = built.manifest.audiences
    try:
        if all(each.key in (None, key_id(hash_key(contract.audiences[each.name]))) for each in audiences):
            return False
    except UsageError:
        return False
    return not store.ledger.ever_served(contract.dataset, generation=built.generation)
