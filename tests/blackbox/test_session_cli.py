"""`airlock session`, against a real server."""

import json
import os
import signal
import socket
import subprocess

import pytest

from harness import BINARY, scaled, wait_until

pytestmark = [pytest.mark.shared_server, pytest.mark.quick, pytest.mark.unprivileged, pytest.mark.container]


class Cli:
    def __init__(self, state):
        self.state = state

    def words(self, command, *arguments):
        return [BINARY, "session", command, "--state", self.state, *arguments]

    def __call__(self, *arguments, stdin=b"", cwd=None):
        return subprocess.run(
            self.words(*arguments), input=stdin, cwd=cwd, capture_output=True, timeout=scaled(60), check=False
        )

    def output(self, *arguments, **how):
        done = self(*arguments, **how)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode()

    def complaint(self, *arguments, **how):
        done = self(*arguments, **how)
        assert (done.returncode, done.stdout) == (125, b"")
        assert b"traceback" not in done.stderr
        return done.stderr.decode()

    def start(self, *arguments):
        def restore_ctrl_c():
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(self.words(*arguments), preexec_fn=restore_ctrl_c, **pipes)


@pytest.fixture
def cli(server):
    return Cli(server.state)


@pytest.fixture
def session(server):
    return server.session()


def state_of(server, session_id):
    return server.request("GET", f"/v1/isolated/session/{session_id}").json


def test_open_run_list_and_close(cli, server):
    workspace = server.new_workspace()
    session_id = cli.output("open", cwd=workspace).removesuffix("\n")
    assert cli.output("exec", session_id, "--", "pwd") == f"{workspace}\n"
    header, row = cli.output("list").splitlines()
    assert header.startswith("ID")
    assert row.split()[:2] + row.split()[3:] == [session_id, "active", "overlay", str(workspace)]
    assert [row["session_id"] for row in json.loads(cli.output("list", "--json"))["sessions"]] == [session_id]
    assert cli.output("close", session_id) == ""
    assert json.loads(cli.output("list", "--json")) == {"sessions": []}
    assert "no such session" in cli.complaint("close", session_id)


def test_open_passes_its_options_on(cli, server):
    options = ["--mode", "rw", "--profile", "balanced", "--no-net", "--idle-timeout", "900", "--json"]
    (server.workspaces / "new").mkdir()
    created = json.loads(cli.output("open", "new", *options, cwd=server.workspaces))
    state = state_of(server, created["session_id"])
    assert state["workspace"] == {"path": str(server.workspaces / "new"), "mode": "rw"}
    assert (state["profile"], state["share_net"], state["idle_timeout_seconds"]) == ("balanced", False, 900)
    persisted = cli.output("open", server.new_workspace(), "--persist").strip()
    assert state_of(server, persisted)["workspace"]["persist"]["enabled"]


def test_open_shows_the_servers_refusal(cli, server):
    assert str(server.writable) in cli.complaint("open", server.writable)
    assert "no-such-app" in cli.complaint("open", server.new_workspace(), "--app", "no-such-app")


def test_exec_keeps_output_and_status_exact(cli, session):
    code = r"printf 'a\n\nb\r\nno end'; printf 'caf\303\251\n\0x' >&2; exit 3"
    done = cli("exec", session.id, "-c", code)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"a\n\nb\r\nno end", "café\n\0x".encode())


def test_exec_carries_long_lines_and_much_output(cli, session):
    code = "head -c 3000000 /dev/zero | tr '\\0' x; seq 20000"
    assert cli.output("exec", session.id, "-c", code) == "x" * 3_000_000 + "".join(
        f"{number}\n" for number in range(1, 20001)
    )


def test_a_commands_words_arrive_untouched(cli, session):
    words = [b"", b"two words", b"$HOME `id` *", b"it's", b"\\n\n", b"\xff1", b"--help", b"--"]
    script = "import os, sys; print([os.fsencode(word) for word in sys.argv[1:]])"
    assert cli.output("exec", session.id, "--", "/usr/bin/python3", "-c", script, *words) == f"{words}\n"


def test_code_from_standard_input_and_variables(cli, session):
    cli.output("exec", session.id, stdin=b"kept=yes\n")
    assert cli.output(
        "exec", session.id, "--env", "A=b=c", "--env", "B=", "-c", "echo $kept $A ${B-unset}."
    ) == ("yes b=c .\n")


def test_exec_can_print_events(cli, session):
    done = cli("exec", session.id, "--json", "-c", "echo hi; exit 7")
    events = [event for event in map(json.loads, done.stdout.splitlines()) if event["type"] != "ping"]
    assert (done.returncode, [event["type"] for event in events]) == (7, ["init", "stdout", "error"])


def test_a_timeout_is_status_124(cli, session):
    done = cli("exec", session.id, "--timeout", "1", "--", "sleep", "600")
    assert done.returncode == 124
    assert b"timed out" in done.stderr


def test_ctrl_c_stops_the_run_and_keeps_the_session(cli, session):
    with cli.start("exec", session.id, "-c", "echo started; sleep 6000; touch too-late") as running:
        assert running.stdout.readline() == b"started\n"
        running.send_signal(signal.SIGINT)
    assert running.returncode == -signal.SIGINT
    assert cli.output("exec", session.id, "-c", "ls; pgrep sleep; echo alive") == "alive\n"


def test_a_reader_that_leaves_ends_the_run_quietly(cli, session):
    with cli.start("exec", session.id, "--", "yes") as running:
        assert running.stdout.readline() == b"y\n"
        running.stdout.close()
        assert running.stderr.read() == b""
    assert running.returncode == 128 + signal.SIGPIPE
    assert cli.output("exec", session.id, "--", "echo", "alive") == "alive\n"


def test_a_session_that_ends_mid_run_is_not_a_success(cli, session):
    with cli.start("exec", session.id, "-c", "echo started; sleep 6000") as running:
        assert running.stdout.readline() == b"started\n"
        session.delete()
        assert running.stderr.read().startswith(b"airlock: ")
    assert running.returncode == 125


def test_a_prefix_must_fit_exactly_one_session(cli, server):
    sessions = []

    def two_that_start_alike():
        sessions.append(server.session().id)
        return next(([other, sessions[-1]] for other in sessions[:-1] if other[0] == sessions[-1][0]), None)

    first, second = wait_until(two_that_start_alike, "two ids start alike")
    shared = os.path.commonprefix([first, second])
    assert "fits 2 sessions" in cli.complaint("close", shared)
    assert "no session" in cli.complaint("close", "zzz")
    assert "must not be empty" in cli.complaint("close", "")
    cli.output("close", first[: len(shared) + 1])
    assert first not in cli.output("list")
    assert second in cli.output("list")


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        (["exec", "id"], "standard input"),
        (["exec", "id", "--"], "a command"),
        (["exec", "id", "-c", "true", "--", "true"], "not both"),
        (["exec", "id", "--timeout", "soon", "-c", "true"], "whole number"),
        (["exec", "id", "--env", "NAME", "-c", "true"], "NAME=VALUE"),
        (["close"], "--help"),
        (["lst"], "list"),
    ],
)
def test_usage_errors(tmp_path, arguments, mention):
    assert mention in Cli(tmp_path).complaint(*arguments)


@pytest.mark.parametrize("command", ["open", "list", "exec", "close"])
def test_help(tmp_path, airlock, command):
    assert "--state DIR" in Cli(tmp_path).output(command, "--help")
    assert command in airlock.cli("session", "--help").stdout


def test_without_a_server_it_says_how_to_start_one(tmp_path, monkeypatch):
    assert "airlock serve" in Cli(tmp_path / "missing").complaint("list")
    assert "airlock serve" in Cli(tmp_path).complaint("list")
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("airlock.sock")
    assert "airlock serve" in Cli(tmp_path).complaint("list")


def test_open_shows_the_servers_warnings(server):
    workspace = server.new_workspace()
    (workspace / ".git").write_text("gitdir: /elsewhere/.git/worktrees/linked\n")
    done = Cli(server.state)("open", workspace)
    assert (done.returncode, len(done.stdout.split())) == (0, 1) and b"'/elsewhere/.git'" in done.stderr
