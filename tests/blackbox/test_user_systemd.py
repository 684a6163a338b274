"""Without root, a cgroup comes from the user's systemd. A real one runs here, as PID 1 of new namespaces."""

import json
import os
import subprocess
import textwrap
from pathlib import Path
from typing import Any

import pytest

from harness import scaled
from ordinary import UID, install_for_user

CGROUPS = Path("/sys/fs/cgroup")

pytestmark = [
    pytest.mark.vm,
    pytest.mark.skipif(not (CGROUPS / "cgroup.controllers").exists(), reason="it needs cgroup v2"),
]

UNIT = "[Unit]\nDefaultDependencies=no\n"
USER = f"User={UID}\nSlice=user.slice\nEnvironment=XDG_RUNTIME_DIR=/run/user/{UID}\n"
# No unit of this machine is loaded. As with SSH, the login's cgroup is root's and beside the user's manager.
UNITS = {
    "dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket",
    "dbus.service": "Requires=dbus.socket\n[Service]\n"
    "ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation",
    f"user@{UID}.service": f"Requires=dbus.service\nAfter=dbus.service\n[Service]\n{USER}Type=notify\n"
    f"RuntimeDirectory=user/{UID}\nDelegate=pids memory cpu\nTimeoutStartSec=infinity\n"
    "Environment=SYSTEMD_GENERATOR_PATH=/nowhere SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nowhere\n"
    "ExecStart=/lib/systemd/systemd --user --unit=dbus.socket",
    "login.service": f"Requires=user@{UID}.service\nAfter=user@{UID}.service\n"
    f"SuccessAction=exit-force\nFailureAction=exit-force\n[Service]\n{USER}Type=oneshot\n"
    "WorkingDirectory=~\nStandardOutput=file:/run/units/output\nExecStart=/bin/bash /run/units/script",
}
BOOT = """
    umount -l /sys/fs/cgroup && mount -t cgroup2 cgroup2 /sys/fs/cgroup &&
    mount -t tmpfs run /run && mkdir /run/units &&
    mount --bind "$0" /run/units && mount --bind "$0/passwd" /etc/passwd &&
    exec env -i container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/nowhere \
        /lib/systemd/systemd --unit=login.service --log-target=null --show-status=no
"""


def log_in(user: Any, script: str) -> str:
    """Boots, runs the script as the user, and returns what it printed."""
    units = user.home.parent / "units"
    units.mkdir()
    for name, text in UNITS.items():
        (units / name).write_text(f"{UNIT}{text}\n")
    (units / "script").write_text(f"PATH={user.installed}:$PATH\n{textwrap.dedent(script)}")
    (units / "passwd").write_text(f"{Path('/etc/passwd').read_text()}ann:x:{UID}:0::{user.home}:/bin/sh\n")
    cgroup = CGROUPS / f"airlock-test-systemd-{os.getpid()}"
    cgroup.mkdir()
    namespaces = ["--pid", "--kill-child", "--mount-proc", "--net", "--uts", "--ipc"]
    # Only systemd may be in its cgroup, or it could not hand the controllers down.
    enter = ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', cgroup, "unshare", "--cgroup"]
    try:
        subprocess.run(
            ["unshare", *namespaces, *enter, "sh", "-c", BOOT, units],
            timeout=scaled(30),
            check=False,
        )
    finally:
        subprocess.run(["find", cgroup, "-depth", "-type", "d", "-delete"], check=False)
    return (units / "output").read_text()


def test_a_login_gets_a_cgroup_and_leaves_none_behind(public_directory):
    user = install_for_user(public_directory)
    (user.home / "p.lua").write_text('return { limits = { max_memory_bytes = "32m", timeout_s = 600 } }')
    output = log_in(
        user,
        """
        hog() { airlock run --json --profile p.lua -- sh -c 'head -c 100M /dev/zero >/tmp/f; sleep 300'; }
        hog
        (unset XDG_RUNTIME_DIR; hog)
        XDG_RUNTIME_DIR=/nowhere hog
        airlock doctor --json
        while [[ $(find /sys/fs/cgroup -name 'airlock-*') ]]; do sleep 0.1; done
        echo '"none left"'
        """,
    )
    *runs, doctor, end = map(json.loads, output.splitlines())
    assert [run["error"]["code"] for run in runs] == ["memory_limit"] * 3, output
    assert ["memory" in run["profile"]["controls_missing"] for run in runs] == [False, False, True]
    present = {each["control"] for each in doctor["controls"] if each["status"] == "present"}
    assert present >= {"memory", "processes", "cpu"} and end == "none left"
