"""What a rule measures, as plain data that knows no engine. `audit` has an evaluator for each kind."""

from gate_pipeline.contract.checks.base import *  # noqa: F403
from gate_pipeline.contract.checks.batch import *  # noqa: F403
from gate_pipeline.contract.checks.files import *  # noqa: F403
from gate_pipeline.contract.checks.rows import *  # noqa: F403
