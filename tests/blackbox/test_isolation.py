"""Each layer of the sandbox, seen from inside it."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import textwrap
import uuid

import pytest

from harness import IS_ROOT, scaled
from observer import FIRST_LEASED_UID, Sandbox

pytestmark = [pytest.mark.quick, pytest.mark.sanitized, pytest.mark.unprivileged, pytest.mark.vm]

NOBODY = 65534
CLONE_NEWUSER = 0x10000000

# outcome(f) is "ok", or the name of the errno that f failed with.
PROBES = """
import ctypes, errno, json, os, socket

def outcome(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"

def syscall(*words):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(*map(ctypes.c_long, words)) < 0:
        raise OSError(ctypes.get_errno(), "")

def read(path):
    with open(path) as file:
        return file.read()
"""


def evaluate(airlock, expression, *options, **how):
    """The value of a Python expression inside a sandbox."""
    return airlock.run(f"{PROBES}\nprint(json.dumps({expression}))", *options, **how).printed_json()


def syscall_number(name):
    return ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(name.encode())


class TestNetwork:
    def test_a_listener_on_the_host_is_unreachable(self, airlock):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = listener.getsockname()
            socket.create_connection(address).close()
            assert evaluate(airlock, f"outcome(socket.create_connection, {address})") == "ECONNREFUSED"

    def test_an_abstract_socket_on_the_host_is_unreachable(self, airlock):
        name = f"\0airlock-test-{uuid.uuid4()}"
        with socket.create_server(name, family=socket.AF_UNIX):
            connect = f"outcome(socket.socket(socket.AF_UNIX).connect, {name!r})"
            assert evaluate(airlock, connect) == "ECONNREFUSED"

    def test_loopback_is_up_and_no_route_leads_out(self, airlock):
        # Some kernels give every namespace idle tunnel devices, so look for routes, not devices.
        routes = evaluate(airlock, "read('/proc/net/route').splitlines()[1:]")
        assert routes == []
        assert evaluate(airlock, "outcome(socket.create_server, ('127.0.0.1', 0))") == "ok"


class TestNamespaces:
    def test_every_namespace_is_its_own(self, airlock):
        links = [f"/proc/self/ns/{kind}" for kind in ("pid", "mnt", "ipc", "uts", "net")]
        inside = evaluate(airlock, f"[os.readlink(link) for link in {links}]")
        assert set(inside).isdisjoint(os.readlink(link) for link in links)

    def test_it_sees_only_its_init_and_itself(self, airlock):
        names = evaluate(airlock, "{p: read(f'/proc/{p}/comm') for p in os.listdir('/proc') if p.isdigit()}")
        assert names["1"] == "airlock-init\n"
        assert len(names) == 2

    def test_it_has_its_own_host_name(self, airlock):
        assert evaluate(airlock, "socket.gethostname()") == "airlock"

    def test_it_cannot_end_or_read_its_init(self, airlock):
        attempts = "[outcome(os.kill, 1, 9), outcome(os.kill, 1, 15), outcome(os.readlink, '/proc/1/fd/0')]"
        assert evaluate(airlock, attempts)[-1] == "EACCES"

    def test_it_inherits_no_descriptor_from_the_caller(self, airlock):
        with open(airlock.write("private.txt", "private")) as file:
            run = airlock.command(["ls", "/proc/self/fd"], pass_fds=[file.fileno()])
        directory_being_listed = "3"
        assert run.stdout.split() == ["0", "1", "2", directory_being_listed], run


class TestFiles:
    def test_host_files_are_invisible(self, airlock, public_directory):
        (public_directory / "note.txt").write_text("for the host")
        paths = [
            str(public_directory),
            str(airlock.directory),
            __file__,
            "/etc/shadow",
            "/root",
            "/var/lib/dpkg",
        ]
        assert evaluate(airlock, f"[path for path in {paths} if os.path.lexists(path)]") == []

    def test_dot_dot_does_not_lead_out_of_the_root(self, airlock, public_directory):
        paths = [
            f"{start}/../../../../..{public_directory}" for start in ("/usr", "/proc", "/workspace/work")
        ]
        assert evaluate(airlock, f"[path for path in {paths} if os.path.lexists(path)]") == []

    def test_the_root_and_system_directories_are_read_only(self, airlock):
        directories = ["/", "/usr", "/usr/lib", "/etc", "/dev", "/supervisor-socket"]
        flags = evaluate(airlock, f"{{path: os.statvfs(path).f_flag for path in {directories}}}")
        assert [path for path in directories if not flags[path] & os.ST_RDONLY] == []
        assert evaluate(airlock, "outcome(os.mkdir, '/new')") == "EROFS"

    def test_writable_places_allow_no_devices_or_set_id_programs(self, airlock):
        places = "[WORKDIR, OUTPUT_DIR, '/tmp', '/dev/shm', os.environ['HOME']]"
        found = evaluate(
            airlock, f"[[outcome(os.mkdir, p + '/new'), os.statvfs(p).f_flag] for p in {places}]"
        )
        wanted = os.ST_NOSUID | os.ST_NODEV
        assert [(made, flags & wanted) for made, flags in found] == [("ok", wanted)] * 5

    def test_only_harmless_devices_exist(self, airlock):
        harmless = {"null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"}
        assert set(evaluate(airlock, "os.listdir('/dev')")) <= harmless | {"fd", "stdin", "stdout", "stderr"}

    def test_another_execution_is_invisible(self, airlock):
        other = Sandbox(
            airlock,
            """
            import os, socket
            listener = socket.create_server(("127.0.0.1", 4000))
            for place in (WORKDIR, FILES_DIR, "/tmp", "/dev/shm", os.environ["HOME"]):
                open(place + "/mark-of-the-other", "w").close()
            pause()
            """,
        )
        seen = evaluate(
            airlock,
            """{
                "uid": os.getuid(),
                "connect": outcome(socket.create_connection, ("127.0.0.1", 4000)),
                "marks": [path for top in ("/workspace", "/tmp", "/dev/shm", "/home")
                          for path, _, files in os.walk(top) if "mark-of-the-other" in files],
            }""",
        )
        assert seen["uid"] != other.uid
        assert (seen["connect"], seen["marks"]) == ("ECONNREFUSED", [])
        assert other.finish().status == 0

    def test_app_secrets_and_state_stay_hidden_under_a_visible_path(self, airlock, public_directory):
        descriptor = f"config:\n  secrets:\n    key: {{file: {public_directory}/key.txt}}\n"
        files = {
            "app/app.yaml": descriptor,
            "key.txt": "hunter2",
            "state/note.txt": "state",
            "open.txt": "open",
        }
        for name, text in files.items():
            airlock.write(public_directory / name, text)
        airlock.state = public_directory / "state"
        profile = airlock.profile(
            f'return {{ extends = "executor", read_only = {{ "{public_directory}" }} }}'
        )

        paths = [str(public_directory / name) for name in files]
        readable = f"[read(path) for path in {paths} if outcome(read, path) == 'ok']"
        contents = evaluate(airlock, readable, "--app", public_directory / "app", "--profile", profile)
        assert [text for text in contents if text] == ["open"]

    def test_neither_secrets_nor_the_callers_environment_get_in(self, airlock):
        app = airlock.app({"app.yaml": "config:\n  secrets:\n    key: {env: CRM_KEY}\n"})
        everything = (
            "[read(p) for p in ('/proc/self/environ', '/proc/1/environ') if outcome(read, p) == 'ok']"
        )
        seen = evaluate(airlock, everything, "--app", app, env={"CRM_KEY": "hunter2", "PLAIN": "hunter3"})
        assert "OUTPUT_DIR=" in seen[0]
        assert "hunter" not in "".join(seen)


class TestIdentity:
    @pytest.mark.parametrize("process", ["self", "1"])
    def test_it_has_no_privilege_and_can_gain_none(self, airlock, process):
        groups = [4, 6] if IS_ROOT else None
        lines = evaluate(airlock, f"read('/proc/{process}/status').splitlines()", extra_groups=groups)
        status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
        for capabilities in ("CapEff", "CapPrm", "CapInh", "CapBnd", "CapAmb"):
            assert status[capabilities] == ["0" * 16], capabilities
        assert (status["NoNewPrivs"], status["Seccomp"], status["Groups"]) == (["1"], ["2"], [])
        assert min(int(number) for number in status["Uid"] + status["Gid"]) >= FIRST_LEASED_UID

    @pytest.mark.needs_root("the control uid")
    def test_the_uid_is_real_on_the_host_and_has_a_name_inside(self, airlock):
        sandbox = Sandbox(
            airlock,
            "import os, pwd; pause(); user = pwd.getpwuid(os.getuid()); print(*user[:6:5], user.pw_uid)",
        )
        assert sandbox.finish().stdout.split() == ["sandbox", "/home/sandbox", str(sandbox.uid)]

    def test_only_the_spawner_keeps_capabilities(self, airlock):
        sandbox = Sandbox(airlock, "pause()", "--app", airlock.app(ECHO_APP))
        privileged = [process.name for process in sandbox.processes if int(process.status["CapPrm"], 16)]
        assert privileged == ["airlock-spawner"]
        assert sandbox.finish().status == 0


class TestFilter:
    """A kernel that lacks a feature, or dislikes the arguments, gives some other error than the filter's."""

    def test_af_alg_is_refused_by_the_filter_itself(self, airlock):
        assert evaluate(airlock, "outcome(socket.socket, socket.AF_ALG, socket.SOCK_SEQPACKET)") == "EPERM"

    def test_only_the_ordinary_socket_families_get_past(self, airlock):
        passed = "[f for f in range(64) if outcome(socket.socket, f, socket.SOCK_DGRAM) != 'EPERM']"
        assert evaluate(airlock, passed) == [
            socket.AF_UNIX,
            socket.AF_INET,
            socket.AF_INET6,
            socket.AF_NETLINK,
        ]

    def test_bits_that_the_kernel_ignores_do_not_disguise_a_family(self, airlock):
        call = f"{syscall_number('socket')}, 1 << 32 | socket.AF_ALG, socket.SOCK_SEQPACKET, 0"
        assert evaluate(airlock, f"outcome(syscall, {call})") == "EPERM"

    def test_calls_that_widen_the_kernels_surface_are_refused(self, airlock):
        clone_fs = 0x200  # invalid beside CLONE_NEWUSER, so nothing is cloned even without a filter
        first_arguments = {
            "unshare": CLONE_NEWUSER,
            "clone": CLONE_NEWUSER | clone_fs,
            "setns": -1,
            "mount": -1,
            "keyctl": -1,
            "add_key": -1,
            "bpf": -1,
            "perf_event_open": -1,
            "io_uring_setup": 0,
            "userfaultfd": -1,
        }
        calls = {name: (syscall_number(name), first, 0, 0, 0, 0) for name, first in first_arguments.items()}
        outcomes = evaluate(airlock, f"{{name: outcome(syscall, *call) for name, call in {calls}.items()}}")
        assert outcomes == dict.fromkeys(calls, "EPERM")

    def test_clone3_seems_absent_so_that_libc_falls_back_to_clone(self, airlock):
        assert evaluate(airlock, f"outcome(syscall, {syscall_number('clone3')}, 0, 0)") == "ENOSYS"

    def test_calls_newer_than_the_rules_seem_absent(self, airlock):
        name_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
        name_of.restype = ctypes.c_char_p
        newest_known = max(number for number in range(512) if name_of(0, number))
        newer = f"[outcome(syscall, n, -1, -1, -1, -1, -1, -1) for n in range({newest_known} + 1, 512)]"
        assert set(evaluate(airlock, newer)) == {"ENOSYS"}


ECHO_APP = {
    "app.yaml": """
        config:
          agents:
            main:
              tools:
                - {kind: lua, alias: echo, ref: tools/echo.lua}
        """,
    "tools/echo.lua": """
        return { ping = { description = "Answers.", params = {}, run = function() return "pong" end } }
        """,
}

BRIDGE_CLIENT = """
import contextlib, json, os, socket, struct

def call_bridge(path, token):
    request = json.dumps({"token": token, "tool": "echo.ping", "params": {}}).encode()
    with socket.socket(socket.AF_UNIX) as bridge:
        bridge.connect(path)
        with contextlib.suppress(BrokenPipeError):  # a refused peer is not read from
            bridge.sendall(struct.pack(">I", len(request)) + request)
        answers = bridge.makefile("rb")
        (length,) = struct.unpack(">I", answers.read(4))
        print(answers.read(length).decode())
"""


def calls_that_ran(run):
    return [call["tool_id"] for call in run.result["tool_calls"] if call["ok"]]


class TestBridge:
    def call_from_inside(self, airlock, token_expression):
        code = f"""
            token = os.environ["AIRLOCK_BRIDGE_TOKEN"]
            call_bridge("/supervisor-socket/bridge.sock", {token_expression})
            """
        return airlock.run(BRIDGE_CLIENT + textwrap.dedent(code), "--app", airlock.app(ECHO_APP))

    def call_from_the_host(self, sandbox, uid):
        token = (sandbox.root / "tmp/token").read_text()
        # Only root may walk through /proc/PID/root, so the client is handed the socket's place.
        place = os.open(sandbox.root / "supervisor-socket/bridge.sock", os.O_PATH)
        try:
            client = [
                sys.executable,
                "-c",
                f"{BRIDGE_CLIENT}\ncall_bridge('/proc/self/fd/{place}', {token!r})",
            ]
            answer = subprocess.check_output(
                client, user=uid, group=uid, cwd="/", pass_fds=[place], timeout=scaled(30)
            )
        finally:
            os.close(place)
        return json.loads(answer)

    def start_and_publish_token(self, airlock):
        code = "import os; Path('/tmp/token').write_text(os.environ['AIRLOCK_BRIDGE_TOKEN']); pause()"
        return Sandbox(airlock, code, "--app", airlock.app(ECHO_APP))

    def test_the_right_token_is_accepted(self, airlock):
        run = self.call_from_inside(airlock, "token")
        assert run.printed_json()["ok"] is True
        assert calls_that_ran(run) == ["echo.ping"]

    @pytest.mark.parametrize("wrong", ["token[:-1] + '!'", "token[:-1]", "token + '0'", "''"])
    def test_a_wrong_token_is_refused(self, airlock, wrong):
        run = self.call_from_inside(airlock, wrong)
        assert run.printed_json()["error"]["code"] == "unauthorized"
        assert calls_that_ran(run) == []

    def test_another_executions_token_is_refused(self, airlock):
        other = self.start_and_publish_token(airlock)
        run = self.call_from_inside(airlock, repr((other.root / "tmp/token").read_text()))
        assert run.printed_json()["error"]["code"] == "unauthorized"
        assert other.finish().status == 0

    @pytest.mark.parametrize("stranger", [NOBODY, 0])
    @pytest.mark.needs_root("the control uid")
    def test_the_right_token_is_refused_from_another_uid(self, airlock, stranger):
        sandbox = self.start_and_publish_token(airlock)
        refusal = self.call_from_the_host(sandbox, stranger)
        assert (refusal["id"], refusal["ok"], refusal["error"]["code"]) == (0, False, "unauthorized")
        assert self.call_from_the_host(sandbox, sandbox.uid)["ok"] is True
        assert calls_that_ran(sandbox.finish()) == ["echo.ping"]
