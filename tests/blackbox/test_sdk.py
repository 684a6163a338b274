"""OpenSandbox's own JavaScript SDK against the server. The cases are in tests/sdk/cases.mjs."""

import json
import subprocess

import pytest

from harness import REPOSITORY, scaled
from nodejs import install_node_packages, search_path

pytestmark = pytest.mark.shared_server

SUITE = REPOSITORY / "tests/sdk"


def node(*arguments):
    """What the script printed, as JSON. The environment is bare, so nothing in it can redirect the SDK."""
    environment = {"PATH": search_path(), "OPENSANDBOX_DISABLE_METRICS": "1"}
    finished = subprocess.run(
        ["node", *arguments],
        cwd=SUITE,
        env=environment,
        capture_output=True,
        text=True,
        timeout=scaled(120),
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


CASES = node("-e", "import('./cases.mjs').then(({cases}) => console.log(JSON.stringify(Object.keys(cases))))")


@pytest.fixture(scope="session")
def installed_sdk():
    install_node_packages(SUITE)


@pytest.fixture
def run_cases(installed_sdk, server):
    settings = {name: str(getattr(server, name)) for name in ("address", "token", "workspaces", "writable")}
    return lambda *names: node("run.mjs", json.dumps(settings), *names)


@pytest.mark.parametrize("case", CASES)
def test_case(run_cases, case):
    assert run_cases(case)["passed"] == [case]


def test_the_cases_call_every_method_of_the_adapters(run_cases):
    report = run_cases()
    classes = {method.split(".")[0] for method in report["methods"]}
    assert classes == {"IsolatedSessionsAdapter", "IsolationSessionHandle", "IsolatedFilesystemAdapter"}
    assert report["called"] == report["methods"]
