"""Small jobs that break other sandboxes. Each is a sample of one kind of fault."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.shared_server, pytest.mark.unprivileged]

CASES = json.loads(Path(__file__).with_name("everyday.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[f"{case['kind']}:{case['name']}" for case in CASES])
def test_an_everyday_job_works_and_leaves_the_session_usable(server, case):
    session = server.session(profile="strict")
    run = session.run(case["code"])
    assert (run.stdout.strip(), run.exit_code) == (case["expect_stdout"], case["expect_exit"]), run
    assert session.output("echo still here") == "still here"
