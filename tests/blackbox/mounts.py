"""Keeps the mounts that a test makes away from the machine and from the tests that run beside it."""

import ctypes
import os
import subprocess

CLONE_NEWNS = 0x20000


def enter_private_namespace() -> None:
    """A change to the host's mounts makes every server discard its prebuilt sandboxes."""
    was_shared = b"shared" in subprocess.check_output(["findmnt", "--noheadings", "-o", "PROPAGATION", "/"])
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "unshare")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    if was_shared:  # as under systemd, where a sandbox's mount could propagate to the host
        subprocess.run(["mount", "--make-rshared", "/"], check=True)
