"""A query as it is sent to a database, and the errors that it ends in. None of them quotes a row or a password."""

from collections.abc import Mapping
from dataclasses import dataclass

from gate_pipeline.common.connections import Connection, connection
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import Value
from gate_pipeline.errors import SourceUnavailable, Unavailable, UsageError

RESULT = "the query's result"


@dataclass(frozen=True)
class Query:
    connection: Connection
    text: str
    parameters: Mapping[str, Value | None]
    timezone: str
    timeout_seconds: float

    @staticmethod
    def of(contract: Contract, parameters: Mapping[str, Value | None]) -> "Query":
        source = contract.source
        assert source.connection and source.query
        database = connection(source.connection)
        return Query(database, source.query, parameters, contract.timezone, contract.timeout_seconds)

    def value_of(self, parameter: str) -> Value | None:
        values = {name.lower(): value for name, value in self.parameters.items()}
        if parameter not in values:
            raise self.rejected(f"${parameter} has no value here")
        return values[parameter]

    def unavailable(self, cause: object) -> SourceUnavailable:
        return SourceUnavailable(str(self.connection.unavailable(cause)))

    def rejected(self, message: str) -> UsageError:
        """The error for a message of the database's that is known to quote no row."""
        reason = self.connection.redact(message)
        return UsageError(f"The query failed on {self.connection}: {reason}. Correct it, then run again.")

    def failed(self, code: str | None) -> UsageError:
        """The error for any other failure."""
        return UsageError(
            f"The query failed on {self.connection}{f' with the error {code}' if code else ''}. The database's words "
            "are withheld, since they may quote a protected value. Run the query there to see them."
        )

    def timed_out(self) -> Unavailable:
        return Unavailable(
            f"The query ran for more than {self.timeout_seconds:g} seconds on {self.connection}. "
            "Make it faster or raise timeout_seconds, then run again."
        )
