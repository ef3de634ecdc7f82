from tests.support.contract_edits import VERSION_2
from tests.support.project import DAY2, PAYMENTS, payments


def test_an_unapproved_edit_fails_its_check_until_the_job_approves_it(project, deployment):
    project.contract()
    project.run(payments("1"))
    project.contract(PAYMENTS.replace("type: string", "type: integer"), VERSION_2)
    project.deliver(payments("2"), DAY2)
    refused = deployment.run(DAY2)
    assert (refused.success, deployment.checks(refused)["contract.approved"].passed) == (False, False)
    assert deployment.operate("approve", dataset="payments", owner="ana", reason="ids are numbers").success
    assert (deployment.run(DAY2).success, project.served()) == (True, [1, 2])
