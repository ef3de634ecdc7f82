from tests.support.deployment import deployment, deployment_on_disk  # noqa: F401
