"""An audience's rows as SQL, and the rule that inspects the file that it will be served."""

import hashlib
import hmac
import os

import pyarrow.parquet as pq

from gate_pipeline.audit import relations
from gate_pipeline.audit.engine import EngineError
from gate_pipeline.audit.manifest import audience_file
from gate_pipeline.audit.masking import MASK
from gate_pipeline.audit.measurement import Finding, errored, skipped, verdict
from gate_pipeline.audit.predicates import column_of
from gate_pipeline.audit.scene import Scene
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.audiences import audience_fingerprint
from gate_pipeline.contract.model import Audience, Contract
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.rules import Rule, counted
from gate_pipeline.errors import UsageError

# With a short key, whoever knows one value and its hash could search for the key.
_SHORTEST_KEY = 16
_MASKED = {"hash": "[0-9a-f]{64}", "redact": r"\*\*\*", "last4": r"(?s)\*\*\*.{0,4}"}


def hash_key(audience: Audience) -> bytes | None:
    """The audience's secret, or None if it hashes nothing."""
    if "hash" not in audience.masks.values():
        return None
    key = os.fsencode(os.environ.get(audience.key, ""))
    if len(key) < _SHORTEST_KEY:
        raise UsageError(f"The hash mask needs a secret of at least {_SHORTEST_KEY} characters in {audience.key}.")
    return key


def key_id(key: bytes | None) -> str | None:
    """Tells two keys apart without revealing either."""
    return hmac.new(key, b"\xffkey id", "sha256").hexdigest()[:8] if key else None


def audience_rows(contract: Contract, name: str, source: str, key: bytes | None) -> str:
    """The audience's rows of `source`, a relation with the contract's columns."""
    audience = contract.audiences[name]
    columns = (
        f"{_masked(contract, column, audience.masks.get(column), key)} AS {quoted(column)}"
        for column in audience.columns
    )
    rows = f" WHERE {sql.expression(audience.rows).render({})}" if audience.rows else ""
    return f"SELECT {', '.join(columns)} FROM {source} AS batch{rows}"


def _masked(contract: Contract, name: str, mask: str | None, key: bytes | None) -> str:
    value, column = column_of(name), contract.column(name)
    if mask is None:
        return value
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


def confined(scene: Scene, rule: Rule) -> Finding:
    assert isinstance(rule.check, checks.AudienceConfined)
    name, contract = rule.check.audience, scene.contract
    audience, built = contract.audiences[name], next((e for e in scene.manifest.audiences if e.name == name), None)
    fix = (
        f"Run the partition again under this contract; if that changes nothing, delete {scene.candidate.folder} first."
    )
    if built is None or built.fingerprint != audience_fingerprint(contract, name):
        return verdict(False, "these rows were not built for the audience as it is now defined", fix)
    try:
        key = hash_key(audience)
    except UsageError as error:
        return errored(str(error)) if scene.served else skipped(f"needs the secret in {audience.key}")
    if built.problem:
        return errored(built.problem)
    path = scene.candidate.folder / audience_file(name)
    with path.open("rb") as file:  # Only its footer is fetched.
        found = pq.read_schema(file).names
    if found != list(audience.columns):
        return verdict(False, f"its file has the columns {', '.join(found)}", fix)
    served = f"SELECT * FROM {relations.parquet([path])}"
    if key_id(key) != built.key:
        return errored(f"{audience.key} is not the secret that these rows were hashed with", "Restore that secret.")
    # Judged once by each value's form alone, and once against the candidate's own rows.
    bare = " OR ".join(f"NOT regexp_full_match({quoted(c)}, '{_MASKED[mask]}')" for c, mask in audience.masks.items())
    owed = audience_rows(contract, name, scene.relation("batch"), key)
    try:
        [(unmasked, foreign, lacking)] = scene.engine.rows(
            f"SELECT (SELECT count(*) FROM ({served}) WHERE {bare or 'FALSE'}),"
            f" (SELECT count(*) FROM ({served} EXCEPT ALL {owed})), (SELECT count(*) FROM ({owed} EXCEPT ALL {served}))"
        )
    except EngineError as error:
        raise EngineError(error.without_data(), transient=error.transient) from None  # Its SQL holds the key.
    faults = {"with an unmasked value": unmasked, "that it may not see": foreign, "too few": lacking}
    message = ", ".join(f"{counted(count, 'row')} {fault}" for fault, count in faults.items() if count)
    clean = f"{counted(built.rows, 'row')} of {scene.manifest.rows.accepted:,}, {counted(len(found), 'column')}"
    return verdict(not message, f"its file has {message}" if message else clean, fix)
