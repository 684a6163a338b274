"""A second peer: runc, with namespaces, a private network and cgroups, but no overlay or filter."""

import itertools
import json
import os
import shutil
import subprocess

from bubblewrap import NOBODY
from timing import ENVIRONMENT, spawn_to_exit_ms

PROGRAM = shutil.which("runc", path=ENVIRONMENT["PATH"]) or "runc"
SHOWN = ("/usr", "/bin", "/lib", "/lib64", "/etc")


class Runc:
    version = subprocess.check_output([PROGRAM, "--version"], text=True).splitlines()[0]

    def __init__(self, directory):
        self.directory = directory
        self.numbers = itertools.count()
        (directory / "root").mkdir(parents=True)

    def contender(self, command):
        """Writes a bundle, and returns a function that times one container of it."""
        bundle = self.directory / f"bundle{next(self.numbers)}"
        bundle.mkdir()
        binds = [path for path in SHOWN if os.path.exists(path)]
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.directory / "root"), "readonly": True},
            "process": {
                "args": command,
                "cwd": "/",
                "env": [f"PATH={ENVIRONMENT['PATH']}"],
                "user": {"uid": NOBODY, "gid": NOBODY},
                "noNewPrivileges": True,
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                *({"destination": path, "type": "tmpfs", "source": "tmpfs"} for path in ("/dev", "/tmp")),
                *({"destination": path, "source": path, "options": ["rbind", "ro"]} for path in binds),
            ],
            "linux": {
                "namespaces": [{"type": name} for name in ("pid", "network", "ipc", "uts", "mount")],
                "resources": {"memory": {"limit": 2**31}, "pids": {"limit": 512}},
            },
        }
        (bundle / "config.json").write_text(json.dumps(config))
        words = [PROGRAM, "--root", str(self.directory / "state"), "run", "--bundle", str(bundle)]
        return lambda: spawn_to_exit_ms([*words, f"airlock-bench-{os.getpid()}-{next(self.numbers)}"])
