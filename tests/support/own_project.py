"""Parts of a user's own Dagster project."""

import dagster as dg

from tests.support.project import PAYMENTS

#: The contract of a dataset that a function delivers.
OWN = PAYMENTS.replace('    source: {path: "../incoming/payments/{partition}/*"}\n', "")


class Untouchable(dg.IOManager):
    """A project's default IO manager, which the gate must neither read nor write."""

    def handle_output(self, context, obj):
        raise AssertionError(f"{context.step_key} wrote to the project's IO manager")

    def load_input(self, context):
        raise AssertionError(f"{context.asset_key} was read from the project's IO manager")


def failure(result):
    """The messages of a run's failed steps, with their causes."""
    return "\n".join(event.step_failure_data.error.to_string() for event in result.get_step_failure_events())
