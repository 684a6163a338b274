"""OpenSandbox's own JavaScript SDK against the server. The cases are in tests/sdk/cases.mjs."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import REPOSITORY, scaled

SUITE = REPOSITORY / "tests/sdk"
LOCK_FILE = SUITE / "package-lock.json"
INSTALLED_LOCK_FILE = SUITE / "node_modules/.installed-lock.json"
OLDEST_NODE = (20, 18)


def is_new_enough(program):
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, version.lstrip("v").split(".")[:2])) >= OLDEST_NODE


@functools.cache
def search_path():
    """A PATH whose Node can run the SDK. Debian 12's cannot, and then conda-forge's goes in front."""
    if shutil.which("node") and is_new_enough("node"):
        return os.environ["PATH"]
    found = subprocess.run(
        [REPOSITORY / "scripts/conda-tool", "node"], capture_output=True, text=True, check=False
    )
    if found.returncode != 0:
        reason = f"the SDK needs Node {OLDEST_NODE[0]}.{OLDEST_NODE[1]} or later: {found.stderr.strip()}"
        assert os.environ.get("CI") != "true", reason
        pytest.skip(reason, allow_module_level=True)
    return f"{Path(found.stdout.strip()).parent}:{os.environ['PATH']}"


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
    if INSTALLED_LOCK_FILE.exists() and INSTALLED_LOCK_FILE.read_bytes() == LOCK_FILE.read_bytes():
        return
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
    environment = os.environ | {"PATH": search_path()}
    subprocess.run(["npm", "ci", *options], cwd=SUITE, env=environment, check=True, timeout=scaled(300))
    shutil.copy(LOCK_FILE, INSTALLED_LOCK_FILE)
    # The suite runs as root, and the checkout's owner must be able to remove this again.
    owner = SUITE.stat()
    subprocess.run(["chown", "-hR", f"{owner.st_uid}:{owner.st_gid}", INSTALLED_LOCK_FILE.parent], check=True)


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
