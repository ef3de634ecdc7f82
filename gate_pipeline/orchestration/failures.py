"""Failing a step for a cause that another try would only repeat."""

import dagster as dg

_RETRY_TAG = "dagster/retry_on_asset_or_op_failure"


def final_failure(
    context: dg.OpExecutionContext | dg.AssetExecutionContext | dg.AssetCheckExecutionContext, text: str
) -> dg.Failure:
    """A failure to raise, for which Dagster retries neither the step nor the run."""
    # `allow_retries` covers only the step. The tag is not on the job, whose runs should be retried after an outage.
    context.instance.add_run_tags(context.run.run_id, {_RETRY_TAG: "false"})
    return dg.Failure(text, allow_retries=False)
