"""An audience's rows as SQL, and its secret."""

import hashlib
import hmac
import os

from gate_pipeline import settings
from gate_pipeline.audit.predicates import batch_column
from gate_pipeline.common.redaction import MASK
from gate_pipeline.contract import sql
from gate_pipeline.contract.model import Audience, Contract
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.engines import relations
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import UsageError
from gate_pipeline.records.manifest import Layout

# With a short key, whoever knows one value and its hash could search for the key.
MIN_KEY_LENGTH = 16


def hash_key(audience: Audience) -> bytes | None:
    """The audience's secret, or None if it hashes nothing."""
    if "hash" not in audience.masks.values():
        return None
    key = os.fsencode(settings.Variable(audience.key).read())
    if len(key) < MIN_KEY_LENGTH:
        raise UsageError(
            f"The hash mask needs a secret of at least {MIN_KEY_LENGTH} characters in {audience.key}. "
            "Set it wherever the gate runs, keep it, and run again."
        )
    return key


def key_id(key: bytes | None) -> str | None:
    """An id that tells two keys apart without revealing either."""
    return hmac.new(key, b"\xffkey id", "sha256").hexdigest()[:8] if key else None


def audience_rows(contract: Contract, name: str, source: str, key: bytes | None) -> str:
    """The audience's rows of `source`, a relation with the contract's columns."""
    audience = contract.audiences[name]
    columns = (
        f"{_mask_sql(contract, column, audience.masks.get(column), key)} AS {quoted(column)}"
        for column in audience.columns
    )
    rows = f" WHERE {sql.expression(audience.rows).render({})}" if audience.rows else ""
    return f"SELECT {', '.join(columns)} FROM {source} AS batch{rows}"


def _mask_sql(contract: Contract, name: str, mask: str | None, key: bytes | None) -> str:
    value = batch_column(name)
    if mask is None:
        return value
    column = contract.column(name)
    # In UTC, so that one instant has one hash in every dataset.
    zone = " AT TIME ZONE 'UTC'" if column and column.kind == "timestamp" else ""
    text = f"CAST({value}{zone} AS VARCHAR)"
    if mask == "hash":  # HMAC-SHA-256, spelled out because the engine has only SHA-256.
        assert key
        block = (hashlib.sha256(key).digest() if len(key) > 64 else key).ljust(64, b"\0")
        inner, outer = (f"unhex('{bytes(byte ^ pad for byte in block).hex()}')" for pad in (0x36, 0x5C))
        return f"sha256({outer} || unhex(sha256({inner} || encode({text}))))"
    # The last four of a short value would be most of it.
    tail = f" || CASE WHEN length({text}) >= 8 THEN right({text}, 4) ELSE '' END" if mask == "last4" else ""
    return f"CASE WHEN {value} IS NOT NULL THEN '{MASK}'{tail} END"


def audience_sources(candidate: Candidate, name: str, wanted: Layout | None = None) -> dict[str, str]:
    """By the path of each of an audience's files, the accepted rows that it is made from."""
    layout = candidate.manifest.layout
    sources = {}
    for path, share in candidate.manifest.audience_files(name).items():
        rows = relations.share_slice(candidate.folder, share, layout, None) if share else candidate.slice
        sources[path] = f"({relations.table([rows], wanted or layout)})"
    return sources
