"""The filters that no host can lift. The tests take the host's place, and talk to a spawner of their own."""

import os
import socket
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from harness import BINARY, scaled

pytestmark = [pytest.mark.quick, pytest.mark.sanitized, pytest.mark.vm]

SECCOMP_RET_ALLOW, BPF_RET = 0x7FFF0000, 0x06
ALLOW_EVERYTHING = struct.pack("HBBI", BPF_RET, 0, 0, SECCOMP_RET_ALLOW)
LENGTH = struct.Struct("I")
FIRST_UID = 1_910_000_000

Value = str | bytes | int | Path


def send(channel: socket.socket, kind: str, fds: Sequence[int] = (), **fields: Value | list[str]) -> None:
    """As src/base/message.c does."""
    body = b""
    for name, values in {"type": kind, **fields}.items():
        for value in values if isinstance(values, list) else [values]:
            data = value if isinstance(value, bytes) else str(value).encode()
            body += name.encode() + b"\0" + LENGTH.pack(len(data)) + data + b"\0"
    socket.send_fds(channel, [LENGTH.pack(len(body)) + body], fds)


def receive(channel: socket.socket) -> dict[str, str]:
    (length,) = LENGTH.unpack(channel.recv(LENGTH.size))
    body, fields = channel.recv(length), {}
    while body:
        name, _, rest = body.partition(b"\0")
        end = LENGTH.size + LENGTH.unpack_from(rest)[0]
        fields[name.decode()], body = rest[LENGTH.size : end].decode(), rest[end + 1 :]
    return fields


def pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    ours.settimeout(scaled(30))
    return ours, theirs


def filters_of(pid: int | str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("Seccomp_filters:")[1].split()[0])


class Spawner:
    def __init__(self, directory: Path) -> None:
        self.channel, theirs = pair()
        with theirs:
            self.process = subprocess.Popen(
                [BINARY.parent / "airlock-spawner"], stdin=theirs.fileno(), stdout=subprocess.DEVNULL
            )
        workers = {"worker": "files", "diff_worker": "diff", "commit_worker": "commit"}
        paths = {field: BINARY.parent / f"airlock-{name}" for field, name in workers.items()}
        limits = {"first_uid": FIRST_UID, "last_uid": FIRST_UID + 99, "upper_root": directory}
        send(self.channel, "ceiling", readable="/", shareable=directory, **limits, **paths)

    def open(self, **options: Value) -> tuple[socket.socket, socket.socket]:
        """Returns the control socket and init's channel, whose filter refuses nothing."""
        (control, their_control), (init, their_init) = pair(), pair()
        with their_control, their_init:
            send(self.channel, "open", [their_control.fileno(), their_init.fileno()], **options)
        assert receive(control)["type"] == "leased"
        send(init, "filter", program=ALLOW_EVERYTHING)
        return control, init


@pytest.fixture
def spawner(public_directory: Path) -> Iterator[Spawner]:
    started = Spawner(public_directory)
    yield started
    started.channel.close()
    started.process.terminate()
    started.process.wait()


def plan(control: socket.socket, **fields: Value) -> dict[str, str]:
    system = [f"/{name}\0{os.path.realpath('/' + name)}" for name in ("usr", "lib", "lib64")]
    send(control, "plan", bind=[each for each in system if os.path.exists(each.split("\0")[0])], **fields)
    return receive(control)


def run(init: socket.socket, *argv: str) -> int:
    assert receive(init)["type"] == "ready"
    with open(os.devnull, "r+b") as nothing:
        send(init, "run", [nothing.fileno()] * 3, argument=list(argv), directory="/")
    return os.waitstatus_to_exitcode(int(receive(init)["status"]))


def modes_after(init: socket.socket, directory: Path, inside: str) -> tuple[int, int]:
    status = run(init, "/usr/bin/sh", "-c", f": >{inside}/f && /usr/bin/chmod 6755 {inside}/f")
    return status, (directory / "f").stat().st_mode & 0o6000


def test_a_writable_share_brings_the_set_id_rules(spawner, public_directory):
    control, init = spawner.open()
    assert plan(control, writable=f"/w\0{public_directory}")["type"] == "accepted"
    assert modes_after(init, public_directory, "/w") == (1, 0)


def test_so_does_the_hosts_tmp(spawner):
    control, init = spawner.open()
    assert plan(control, host_tmp="/tmp")["type"] == "accepted"
    script = "f=$(/usr/bin/mktemp) || exit 2; /usr/bin/chmod 4755 $f; s=$?; /usr/bin/rm $f; exit $s"
    assert run(init, "/usr/bin/sh", "-c", script) == 1


def test_a_sandbox_that_cannot_write_to_the_host_is_without_them(spawner):
    control, init = spawner.open()
    assert plan(control, temp="/tmp\0tmp")["type"] == "accepted"
    assert run(init, "/usr/bin/sh", "-c", ": >/tmp/f && /usr/bin/chmod 6755 /tmp/f") == 0


def test_a_spare_gets_a_writable_share_only_if_it_has_the_rules(spawner, public_directory):
    control, init = spawner.open()
    assert plan(control, awaits_shares="")["type"] == "prepared"
    send(control, "plan", writable=f"/w\0{public_directory}")
    assert "lacks the set-id rules" in receive(control)["text"]

    control, init = spawner.open(awaits_writable="")
    assert plan(control, awaits_shares="")["type"] == "prepared"
    send(control, "plan", writable=f"/w\0{public_directory}")
    assert modes_after(init, public_directory, "/w") == (1, 0)


@pytest.mark.parametrize("name", ["files", "diff", "commit"])
def test_the_spawners_workers_are_filtered_before_they_answer(spawner, public_directory, name):
    (public_directory / "upper").mkdir()
    ours, theirs = pair()
    if name == "files":
        send(spawner.channel, "upper", [theirs.fileno()], name="/upper")
    else:
        writes = {"writes": ""} if name == "commit" else {}
        send(spawner.channel, "changes", [theirs.fileno()], workspace=public_directory, **writes)
    send(ours, "nonsense")
    assert receive(ours)["type"] == "failed"
    pid = spawner.process.pid
    (worker,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    assert Path(f"/proc/{worker}/comm").read_text() == f"airlock-{name}\n"
    assert filters_of(worker) == filters_of(pid) + 1


def test_so_is_the_snapshot_worker():
    ours, theirs = pair()
    with subprocess.Popen([BINARY.parent / "airlock-snapshot"], stdin=theirs.fileno()) as worker, ours:
        send(ours, "nonsense")
        assert "out of turn" in receive(ours)["text"]
        assert filters_of(worker.pid) == filters_of(os.getpid()) + 1
