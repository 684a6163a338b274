import tempfile
from pathlib import Path

import pytest

from harness import Airlock


@pytest.fixture
def airlock(tmp_path):
    """The built binary, with state, output and working directories of this test's own."""
    driver = Airlock(tmp_path)
    yield driver
    driver.kill_unfinished()


@pytest.fixture
def public_directory():
    """A host directory that any uid may read, so that only the sandbox can be what hides it."""
    with tempfile.TemporaryDirectory(prefix="airlock-test-", dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)
