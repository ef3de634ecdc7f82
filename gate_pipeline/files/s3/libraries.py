"""deltalake and pyarrow have S3 clients of their own. They are given the settings that boto3 found, so all agree."""

from typing import TYPE_CHECKING, Any

from gate_pipeline.files.locations import Location, is_local
from gate_pipeline.files.s3.client import access
from gate_pipeline.files.s3.objects import S3Path

if TYPE_CHECKING:
    from deltalake import DeltaTable


def delta_options(folder: Location) -> dict[str, str] | None:
    if not isinstance(folder, S3Path):
        return None
    aws = access()
    options = {
        "AWS_REGION": aws.region,
        "AWS_ACCESS_KEY_ID": aws.key,
        "AWS_SECRET_ACCESS_KEY": aws.secret,
        "AWS_SESSION_TOKEN": aws.token,
        "AWS_ENDPOINT_URL": aws.endpoint,
        "AWS_ALLOW_HTTP": str((aws.endpoint or "").startswith("http:")).lower(),
        "certificate_path": aws.ca_bundle,
        "conditional_put": "etag",
        # Waiting is left to the gate, which checks its lock before it tries a commit again.
        "max_retries": "1",
    }
    return {name: value for name, value in options.items() if value}


def open_delta(folder: Location) -> "DeltaTable":
    from deltalake import DeltaTable

    return DeltaTable(folder if is_local(folder) else str(folder), storage_options=delta_options(folder))


def filesystem(folder: Location) -> Any:
    """pyarrow's file system below the folder. deltalake's own calls Python from threads, which can hang an exit."""
    from pyarrow import fs

    if not isinstance(folder, S3Path):
        return fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())
    aws = access()
    s3 = fs.S3FileSystem(
        access_key=aws.key,
        secret_key=aws.secret,
        session_token=aws.token,
        region=aws.region,
        endpoint_override=aws.endpoint,
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=6),
        tls_ca_file_path=aws.ca_bundle,
    )
    return fs.SubTreeFileSystem(f"{folder.bucket}/{folder.key}", s3)
