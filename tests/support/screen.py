"""What the Dagster UI shows of a project, read as the UI reads it: through GraphQL, but with no server."""

from contextlib import contextmanager

import dagster as dg
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster_graphql.test.utils import execute_dagster_graphql

_METADATA = """metadataEntries {
    label ... on IntMetadataEntry { value: intValue } ... on TextMetadataEntry { text } }"""
_EVENTS = f"""query($key: [String!]!, $partitions: [String!], $limit: Int) {{
    assetOrError(assetKey: {{path: $key}}) {{ ... on Asset {{
    assetMaterializations(limit: 1, partitions: $partitions) {{ runId timestamp {_METADATA} }}
    assetObservations(limit: $limit, partitions: $partitions) {{ timestamp {_METADATA} }} }} }} }}"""
_BAR = """query($key: [String!]!) { assetNodeOrError(assetKey: {path: $key}) { ... on AssetNode {
    partitionKeysByDimension { name partitionKeys }
    assetPartitionStatuses {
        ... on TimePartitionStatuses { ranges { status startKey endKey } }
        ... on MultiPartitionStatuses { primaryDimensionName ranges { primaryDimStartKey primaryDimEndKey secondaryDim {
            ... on DefaultPartitionStatuses { materializedPartitions failedPartitions } } } } } } }
    assetsLatestInfo(assetKeys: [{path: $key}]) { latestRun { id status endTime }
        latestMaterialization { runId timestamp } } }"""
_LAST_RUN = """query($key: [String!]!, $partition: String!) {
    assetNodeOrError(assetKey: {path: $key}) { ... on AssetNode {
    latestRunForPartition(partition: $partition) { id status }
    assetMaterializations(limit: 1, partitions: [$partition]) { runId } } } }"""
_CHECK_BARS = """query($key: [String!]!) { assetNodeOrError(assetKey: {path: $key}) { ... on AssetNode {
    assetChecksOrError { ... on AssetChecks { checks {
        partitionStatuses { ... on AssetCheckTimePartitionStatuses { ranges { status } } } } } } } } }"""
_CHECKS = f"""query($key: [String!]!) {{ assetNodeOrError(assetKey: {{path: $key}}) {{ ... on AssetNode {{
    assetChecksOrError {{ ... on AssetChecks {{ checks {{ name executionForLatestMaterialization {{
        status evaluation {{ description severity {_METADATA} }} }} }} }} }} }} }} }}"""


def _values(event):
    return {entry["label"]: entry.get("value", entry.get("text")) for entry in event["metadataEntries"]}


class Screen:
    def __init__(self, workspace):
        self.workspace = workspace

    def query(self, query, **variables):
        return execute_dagster_graphql(self.workspace.create_request_context(), query, variables).data

    def colours(self, key):
        """By partition, "green" or "red". Grey ones are left out, and the key of an unpartitioned asset is None."""
        data = self.query(_BAR, key=key)
        node = data["assetNodeOrError"]
        if not node["partitionKeysByDimension"]:
            [info] = data["assetsLatestInfo"]
            run, made = info["latestRun"], info["latestMaterialization"]
            failed = run and run["status"] == "FAILURE"
            if failed and made:
                failed = made["runId"] != run["id"] and int(made["timestamp"]) <= (run["endTime"] or 0) * 1000
            if failed:
                return {None: "red"}
            return {None: "green"} if made else {}
        bar = node["assetPartitionStatuses"]
        dimensions = {each["name"]: each["partitionKeys"] for each in node["partitionKeysByDimension"]}
        primary = bar.get("primaryDimensionName", "default")
        colours = {}
        for span in bar["ranges"]:
            first = span.get("startKey") or span["primaryDimStartKey"]
            last = span.get("endKey") or span["primaryDimEndKey"]
            for day in (day for day in dimensions[primary] if first <= day <= last):
                if "status" in span:
                    colours[day] = {"MATERIALIZED": "green", "FAILED": "red"}[span["status"]]
                    continue
                [secondary] = dimensions.keys() - {primary}
                for field, colour in (("materializedPartitions", "green"), ("failedPartitions", "red")):
                    for value in span["secondaryDim"][field]:
                        colours[str(dg.MultiPartitionKey({primary: day, secondary: value}))] = colour
        return colours

    def _events(self, key, partition, limit=100):
        asset = self.query(_EVENTS, key=key, partitions=partition and [partition], limit=limit)["assetOrError"]
        return [*asset.get("assetMaterializations", ()), *asset.get("assetObservations", ())]

    def metadata(self, key, partition=None):
        """Of the latest materialization and the observations since, later values over earlier ones."""
        shown = {}
        for event in sorted(self._events(key, partition), key=lambda event: int(event["timestamp"])):
            shown = _values(event) if "runId" in event else shown | _values(event)
        return {label: value for label, value in shown.items() if value != "no longer"}

    def says_failed(self, key, partition):
        """Whether the partition's page has the banner "Run … failed, and did not materialize this asset"."""
        node = self.query(_LAST_RUN, key=key, partition=partition)["assetNodeOrError"]
        run, made = node["latestRunForPartition"], [each["runId"] for each in node["assetMaterializations"]]
        return bool(run and run["status"] == "FAILURE" and run["id"] not in made)

    def row_count(self, key):
        """The count on the asset's overview, which takes a materialization's if it has one."""
        counts = (_values(event).get("dagster/row_count") for event in self._events(key, None, limit=1))
        return next((count for count in counts if count is not None), 0)

    def check_bars(self, key):
        """The statuses that any partition of any check has, from which the UI sums up a partitioned check."""
        checks = self.query(_CHECK_BARS, key=key)["assetNodeOrError"]["assetChecksOrError"]["checks"]
        return {span["status"] for check in checks for span in check["partitionStatuses"]["ranges"]}

    def checks(self, key):
        """By name, the status, description and metadata of each check. The status is None for a blank one."""
        checks = {}
        for check in self.query(_CHECKS, key=key)["assetNodeOrError"]["assetChecksOrError"]["checks"]:
            execution = check["executionForLatestMaterialization"] or {"status": None, "evaluation": None}
            evaluation = execution["evaluation"] or {"metadataEntries": []}
            checks[check["name"]] = {**_values(evaluation), **evaluation, "status": execution["status"]}
        return checks


@contextmanager
def screen_of(deployment):
    """The UI's view of a deployment, with the contracts as they are now."""
    project = deployment.project
    arguments = f"{str(project.root / 'contracts')!r}, {str(project.store)!r}"
    module = f"from gate_pipeline.orchestration import build_definitions\ndefs = build_definitions({arguments})\n"
    origin = LoadableTargetOrigin(python_file=str(project.write("screen_definitions.py", module)), attribute="defs")
    target = InProcessTestWorkspaceLoadTarget(InProcessCodeLocationOrigin(origin, location_name="gate"))
    with WorkspaceProcessContext(deployment.instance, target) as workspace:
        yield Screen(workspace)
