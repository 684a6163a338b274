"""`airlock run -- /bin/true` as a whole cold process, against bubblewrap."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

from bubblewrap import Bubblewrap
from timing import interleave, report, spawn_to_exit_ms

ROUNDS = 300
MAX_RATIO = 1.5
COMMAND = ["/bin/true"]


def measure(directory):
    # Evidence goes to a real disk, as it does by default.
    airlock = [os.environ["AIRLOCK_BINARY"], "run", "--state", str(directory / "state"), "--", *COMMAND]
    (directory / "layers").mkdir()
    with contextlib.closing(Bubblewrap(directory / "layers")) as bubblewrap:
        contenders = {
            "no sandbox": lambda: spawn_to_exit_ms(COMMAND),
            "bubblewrap": lambda: bubblewrap.time_ms(COMMAND),
            "airlock": lambda: spawn_to_exit_ms(airlock),
        }
        return interleave(contenders, ROUNDS)


def main():
    print(
        f"Cold start, spawn to exit: Linux {os.uname().release}, {os.cpu_count()} cores, {Bubblewrap.version}"
    )
    with tempfile.TemporaryDirectory(prefix="airlock-bench-", dir="/var/tmp") as directory:
        medians = report(measure(Path(directory)))
    ratio = medians["airlock"] / medians["bubblewrap"]
    print(f"airlock / bubblewrap: {ratio:.2f} (at most {MAX_RATIO})")
    return 0 if ratio <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
