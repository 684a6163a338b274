"""Airlock in the hands of a user without privilege."""

import os
import shutil
import subprocess

from harness import BINARY

UID = 64001
AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]


def install_for_user(directory):
    """Returns what runs airlock as that user, from a copy that the user can reach."""
    installed, home = directory / "bin", directory / "home"
    shutil.copytree(BINARY.parent / "native", installed / "native")
    for program in BINARY.parent.glob("airlock*"):
        shutil.copy(program, installed)
    home.mkdir()
    os.chown(home, UID, UID)
    environment = {
        "HOME": str(home),
        "PATH": f"{installed}:{os.environ['PATH']}",
        "RELEASES_SIGNING_KEY": "k" * 32,
    }

    def start(words):
        how = {"cwd": home, "env": environment, "stdin": subprocess.DEVNULL}
        return subprocess.run(words, capture_output=True, text=True, check=False, **how)

    def run(*arguments, wrapper=()):
        return start([*wrapper, *AS_USER, installed / "airlock", *arguments])

    run.home, run.installed = home, installed
    run.shell = lambda script, wrapper=(): start([*wrapper, *AS_USER, "bash", "-c", script])
    return run
