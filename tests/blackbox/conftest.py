import pytest

from harness import Airlock


@pytest.fixture
def airlock(tmp_path):
    """The built binary, with state, output and working directories of this test's own."""
    driver = Airlock(tmp_path)
    yield driver
    driver.kill_unfinished()
