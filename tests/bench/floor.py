"""The most that any sandbox with Airlock's namespaces and cgroups could sustain; see floor.c."""

import os
import subprocess
import sys
from pathlib import Path

from timing import ENVIRONMENT

CGROUPS = Path("/sys/fs/cgroup")


def floor_rate(directory, workers, seconds):
    """Per second."""
    program = directory / "floor"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-static", "-D_GNU_SOURCE", "-o", program, source], check=True)
    is_unified = (CGROUPS / "cgroup.controllers").exists()
    parents = [CGROUPS] if is_unified else [CGROUPS / name for name in ("memory", "pids", "cpuacct")]

    def start(worker):
        cgroups = [parent / f"airlock-floor-{os.getpid()}-{worker}" for parent in parents]
        words = [program, str(seconds), "cgroup.procs" if is_unified else "tasks", *cgroups]
        return subprocess.Popen(words, stdout=subprocess.PIPE, env=ENVIRONMENT)

    running = [start(worker) for worker in range(workers)]
    return sum(int(each.communicate()[0] or sys.exit("the floor failed")) for each in running) / seconds
