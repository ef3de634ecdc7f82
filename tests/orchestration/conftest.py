from tests.support.deployment import deployment  # noqa: F401
