"""A sandbox that starts from a mould must see what a new one would, and share nothing through it."""

import contextlib
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from executing import execute, write_app
from harness import BINARY, scaled, wait_until

pytestmark = [
    pytest.mark.needs_root("without root there are no moulds"),
    pytest.mark.needs_control("pivot_root"),
]

# No spare is kept for a session that pins its uid.
PINNED = {"uid": 54321}
IS_MOULDED = "grep -c ' /airlock/covers ' /proc/self/mountinfo || true"
DESCRIBE = r"""
    grep -E '^(Cap|NoNewPrivs|Seccomp)' /proc/self/status; id -un; grep -c . /etc/passwd /etc/hosts
    cat /proc/self/cgroup /proc/self/oom_score_adj; ls -A . .. / /dev /home /etc /run /var /var/lib 2>&1
    grep -v ' ro,' /proc/self/mountinfo | cut -d' ' -f5,6 | sort; grep -c shelf.*tmpfs /proc/self/mountinfo
    for place in / /dev /etc /home /usr /var /airlock /airlock/covers /airlock/shelf /supervisor-socket; do
        touch $place/new 2>/dev/null && echo wrote $place
    done
    chmod u+w /etc/passwd 2>/dev/null || echo kept
"""


def moulded_session(server, workspace=None, **fields):
    def attempt():
        session = server.session(workspace, **PINNED, **fields)
        if session.output(IS_MOULDED) == "1":
            return session
        session.delete()
        return None

    return wait_until(attempt, "a session starts from a mould")


@pytest.fixture
def directory_in():
    with contextlib.ExitStack() as stack:

        def make(parent):
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="airlock-test-", dir=parent)))
            path.chmod(0o755)
            return path

        yield make


@pytest.mark.parametrize("root", ["host", "system"])
@pytest.mark.parametrize("parent", ["/var/tmp", "/var/lib", "/home"])
def test_a_session_is_like_one_without_and_shows_no_other(
    start_server, public_directory, directory_in, parent, root
):
    workspaces = directory_in(parent)
    profile = f'return {{ extends = "strict", session = {{ root = "{root}" }} }}'
    app = write_app(public_directory / "app", [], {"profiles/strict.lua": profile})
    server = start_server("--allow-workspace", workspaces, "--app", app)
    first = server.session(workspaces / "first", **PINNED)
    assert first.output(IS_MOULDED) == "0"
    described = first.output(DESCRIBE)
    assert moulded_session(server, workspaces / "first").output(DESCRIBE) == described

    second = server.session(workspaces / "second", uid=54322)
    assert second.output(f"{IS_MOULDED}; ls ..; grep -c 54321 /etc/passwd; id -un").split() == [
        "1",
        "second",
        "0",
        "sandbox",
    ]


def test_a_bind_gets_a_place_that_the_host_lacks(server):
    (server.writable / "data").mkdir()
    (server.writable / "data" / "a").touch()
    for place in ("/airlock-test-place", "/airlock-test-place/beneath"):
        binds = [{"source": str(server.writable / "data"), "dest": place}]
        assert moulded_session(server, binds=binds).output(f"ls {place}; touch {place}/a") == "a"
    assert moulded_session(server).run("ls /airlock-test-place").exit_code == 2


def test_an_execution_is_like_one_without(server):
    def output(script):
        result = execute(server, argv=["bash", "-c", script])
        assert result["status"] == "success", result
        return result["stdout"]

    is_moulded, described = output(f"{IS_MOULDED}; {DESCRIBE}").split("\n", 1)
    assert is_moulded == "0"
    wait_until(lambda: output(IS_MOULDED) == "1\n", "an execution starts from a mould")
    wait_until(lambda: output(f"{IS_MOULDED}; {DESCRIBE}") == "1\n" + described, "it is like the first")


def test_a_hidden_directory_that_was_replaced_is_still_hidden(start_server, directory_in):
    shown = directory_in("/var/lib")
    hidden = shown / "hidden"
    hidden.mkdir()
    server = start_server("--allow-workspace", hidden)
    moulded_session(server)
    hidden.rename(shown / "former")
    (hidden / "another").mkdir(parents=True)
    for session in (server.session(**PINNED), moulded_session(server)):
        assert session.output(f"ls {shown}; ls {hidden}").split() == ["former", "hidden"]


def test_a_new_mount_of_the_hosts_is_shown(start_server, directory_in):
    place = directory_in("/var/lib")
    server = start_server(wrapper=("unshare", "--mount"))
    moulded_session(server)
    script = f"mount -t tmpfs tmpfs {place} && touch {place}/new"
    subprocess.run(["nsenter", "--mount", "--target", str(server.pid), "sh", "-c", script], check=True)
    assert moulded_session(server).output(f"ls {place}") == "new"


class Channel:
    """Speaks as src/base/message.c does."""

    def __init__(self):
        self.socket, self.far_end = socket.socketpair()
        self.socket.settimeout(scaled(30))

    def send(self, kind, *channels, **fields):
        pairs = [("type", kind), *fields.items()]
        body = b"".join(
            name.encode() + b"\0" + struct.pack("I", len(str(value))) + str(value).encode() + b"\0"
            for name, value in pairs
        )
        socket.send_fds(
            self.socket, [struct.pack("I", len(body)) + body], [each.far_end.fileno() for each in channels]
        )

    def receive(self):
        (length,) = struct.unpack("I", self.socket.recv(4, socket.MSG_WAITALL))
        return self.socket.recv(length, socket.MSG_WAITALL).decode(errors="replace")

    def close(self):
        self.socket.close()
        self.far_end.close()


class TestTheSpawnerDistrustsTheHost:
    @pytest.fixture(autouse=True)
    def spawner(self):
        with contextlib.ExitStack() as stack:
            self.new_channel = lambda: stack.enter_context(contextlib.closing(Channel()))
            self.host = self.new_channel()
            process = subprocess.Popen(
                [BINARY.parent / "airlock-spawner"], stdin=self.host.far_end, stdout=subprocess.DEVNULL
            )
            self.host.send(
                "ceiling", first_uid=1800000000, last_uid=1800000009, readable="/usr", shareable="/usr"
            )
            yield
        assert process.wait(scaled(30)) == 0

    def cast(self, **plan):
        caster = self.new_channel()
        self.host.send("mould", caster, id=7)
        caster.send("plan", **plan)
        return caster.receive()

    def open(self, **plan):
        control = self.new_channel()
        self.host.send("open", control, self.new_channel(), mould=7)
        assert "leased" in control.receive()
        with contextlib.suppress(BrokenPipeError):
            control.send("plan", **plan)
        return control.receive()

    @pytest.mark.parametrize(
        ("plan", "cause"),
        [
            ({"bind": "/etc\0/etc"}, "may not be shown"),
            ({"writable": "/usr\0/usr"}, "cannot be part of a mould"),
            ({"host_tmp": "/tmp\0"}, "cannot be part of a mould"),
            ({"temp": "/tmp\0tmp"}, "cannot be part of a mould"),
        ],
    )
    def test_a_mould_holds_only_what_is_allowed_and_read_only(self, plan, cause):
        assert cause in self.cast(**plan)
        assert "no such mould" in self.open()

    def test_it_serves_only_once_it_is_complete_and_until_it_is_forgotten(self):
        caster = self.new_channel()
        self.host.send("mould", caster, id=7)
        assert "no such mould" in self.open()
        caster.send("plan", bind="/usr\0/usr")
        assert "done" in caster.receive()
        assert "accepted" in self.open()
        self.host.send("forget", id=7)
        assert "no such mould" in self.open()

    def test_no_mounter_gets_to_make_its_root_writable(self):
        assert "done" in self.cast()
        assert "has one plan" in self.open(awaits_shares="")
