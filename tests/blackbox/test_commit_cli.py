"""`airlock session diff` and `commit`, against a real server, and a scripted one for faults and delays."""

import contextlib
import io
import json
import os
import pty
import shutil
import socket
import subprocess
import tarfile
import threading
import tty

import pytest

from harness import scaled
from test_session_cli import Cli

pytestmark = [pytest.mark.shared_server, pytest.mark.quick, pytest.mark.unprivileged, pytest.mark.container]

ID = "0" * 36


@pytest.fixture
def cli(server):
    return Cli(server.state)


@pytest.fixture
def session(server):
    workspace = server.new_workspace()
    (workspace / "a").write_text("one\n-- two\n")
    (workspace / "gone").write_text("old\n")
    return server.session(workspace, persist={"enabled": True})


def on_terminal(cli, *arguments, watch=lambda shown: None, **env):
    """The exit status, and all that a terminal got."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    with subprocess.Popen(cli.words(*arguments), stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while piece := os.read(ours, 65536):
                shown += piece
                watch(shown)
    os.close(ours)
    return process.returncode, shown


def files_in(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


class TestDiff:
    def test_a_pipe_gets_a_patch_that_git_applies(self, cli, session, tmp_path):
        session.output(r"printf 'x\033[2J\r\n\377' >a; printf '\0\1' >'b c'; rm gone")
        done = cli("diff", session.id[:8])
        assert (done.returncode, done.stderr) == (0, b"")
        copy = shutil.copytree(session.workspace, tmp_path / "copy")
        subprocess.run(["git", "apply"], input=done.stdout, cwd=copy, check=True)
        assert files_in(copy) == {"a": b"x\x1b[2J\r\n\xff", "b c": b"\0\1"}

    def test_a_terminal_gets_colour_and_none_of_the_sessions_controls(self, cli, session):
        session.output(r"printf 'one\nx\033[2J\r\302\233\342\200\256 \233 caf\303\251\n' >a")
        harmless = r"+x\x1b[2J\r\xc2\x9b\xe2\x80\xae \x9b café".encode()
        status, shown = on_terminal(cli, "diff", session.id)
        assert status == 0
        assert b"\x1b[31m--- two\x1b[m\n\x1b[32m" + harmless + b"\x1b[m\n" in shown
        assert b"\x1b[32m" + harmless in cli("diff", session.id, "--color", "always").stdout
        for plain in (
            on_terminal(cli, "diff", session.id, "--color", "never"),
            on_terminal(cli, "diff", session.id, NO_COLOR="1"),
        ):
            assert b"\n" + harmless + b"\n" in plain[1]

    def test_stat_counts_lines(self, cli, session):
        session.output(r"printf 'one\n++ 2\n3\n' >a; printf '\0' >'b c'; rm gone")
        assert cli.output("diff", session.id, "--stat").splitlines() == [
            " a    |   3 ++-",
            " b c  | Bin",
            " gone |   1 -",
            " 3 files changed, 2 insertions(+), 2 deletions(-)",
        ]

    def test_json_keeps_names_exact_and_harmless(self, cli, session):
        session.output(r"touch $'n\302\233\342\200\256\177'")
        text = cli.output("diff", session.id, "--json", "--workspace", ".", cwd=session.workspace)
        assert text.isascii()
        assert [change["path"] for change in json.loads(text)["changes"]] == ["n\x9b\u202e\x7f"]

    def test_a_tar_goes_anywhere_but_to_a_terminal(self, cli, session):
        session.output("touch new")
        with tarfile.open(fileobj=io.BytesIO(cli("diff", session.id, "--format", "tar").stdout)) as archive:
            assert archive.getnames() == ["new"]
        status, shown = on_terminal(cli, "diff", session.id, "--format", "tar")
        assert status == 125 and b"redirect" in shown

    def test_it_says_what_the_patch_lacks(self, cli, session):
        assert cli.output("diff", session.id) == ""
        assert b"No changes" in on_terminal(cli, "diff", session.id)[1]
        session.output("mkdir .git empty full; touch .git/a .git/b full/c")
        assert cli.output("diff", session.id, "--stat").splitlines()[:4] == [
            "# file added: .git/a, which git apply does not take",
            "# file added: .git/b, which git apply does not take",
            "# directory added: empty/",
            " .git/a |   0",
        ]

    def test_a_reader_that_leaves_ends_it_quietly(self, cli, session):
        session.output("seq 200000 >long")
        with cli.start("diff", session.id) as running:
            running.stdout.readline()
            running.stdout.close()
            assert running.stderr.read() == b""
        assert running.returncode == 141


class TestCommit:
    def test_a_dry_run_then_some_paths_then_the_rest(self, cli, session):
        before = files_in(session.workspace)
        session.output("echo new >a; rm gone")
        assert cli.output("commit", session.id, "--dry-run") == "Would apply 2 paths:\n  a\n  gone\n"
        assert files_in(session.workspace) == before
        assert cli.output("commit", session.id, "./a") == "Applied 1 path:\n  a\n"
        assert json.loads(cli.output("commit", session.id, "--json"))["applied"] == ["gone"]
        assert files_in(session.workspace) == {"a": b"new\n"}
        assert cli.output("commit", session.id) == "Nothing to commit.\n"

    def test_a_conflict_writes_nothing_and_says_what_to_do(self, cli, session):
        session.output("echo session >a; touch new")
        (session.workspace / "a").write_text("host\n")
        done = cli("commit", session.id)
        assert (done.returncode, done.stdout) == (1, b"")
        assert b"\n  a\n" in done.stderr and b"--strategy overwrite" in done.stderr
        done = cli("commit", session.id, "--json")
        assert (done.returncode, json.loads(done.stdout)["conflicts"]) == (1, ["a"])
        assert files_in(session.workspace) == {"a": b"host\n", "gone": b"old\n"}
        assert "Skipped 1 path:\n  a" in cli.output("commit", session.id, "--strategy", "skip-existing")
        cli.output("commit", session.id, "--strategy", "overwrite")
        assert (session.workspace / "a").read_text() == "session\n"

    def test_the_account_is_short_harmless_and_gives_reasons(self, cli, session):
        session.output(r"mkdir -p .git/hooks; touch .git/hooks/pre-push .git/x $'0\e[2J\n' $'1\377' f{1..30}")
        account = cli.output("commit", session.id)
        assert "  0\\x1b[2J\\n\n" in account and "\x1b" not in account
        assert "Withheld 1 path:\n  .git/hooks/pre-push: a git hook" in account
        assert "more; --json" in account and len(account.splitlines()) < 30

    def test_reset(self, cli, session):
        session.output("touch new")
        assert "Reset the session's overlay" in cli.output("commit", session.id, "--reset")
        assert session.output("ls").split() == ["a", "gone", "new"]

    def test_the_servers_refusal_is_shown(self, cli, session, server):
        assert "/elsewhere" in cli.complaint("commit", session.id, "--workspace", "/elsewhere")
        assert "/else where&" in cli.complaint("diff", session.id, "--workspace", "/else where&")
        assert "overlay" in cli.complaint("commit", server.session(mode="rw").id)


def test_a_path_without_changes_is_named(cli, session):
    session.output("mkdir -p src/lib; touch src/lib/x")
    done = cli("commit", session.id, "./src/", "scr")
    assert (done.returncode, b"'scr'" in done.stderr, b"src" in done.stderr) == (0, True, False)


def test_a_conflict_in_gits_index_is_explained(cli, session):
    session.output("mkdir .git; echo ours >.git/index")
    (session.workspace / ".git").mkdir()
    (session.workspace / ".git/index").write_text("theirs")
    done = cli("commit", session.id)
    assert (done.returncode, b"git reset" in done.stderr) == (1, True)


def test_changes_outlive_their_session(cli, session):
    session.output("echo kept >a")
    session.delete()
    row = cli.output("list").splitlines()[1].split()
    assert row[:2] == [session.id, "retained"] and str(session.workspace) in row
    assert json.loads(cli.output("list", "--json"))["retained"][0]["session_id"] == session.id
    assert "+kept" in cli.output("diff", session.id[:6])
    cli.output("commit", session.id[:6])
    assert (session.workspace / "a").read_text() == "kept\n"


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        (["diff", ID, "--stat", "--json"], "--stat"),
        (["diff", ID, "--format", "zip"], "patch"),
        (["diff", ID, "--color", "blue"], "always"),
        (["diff", ID, "--workspace", ""], "empty"),
        (["commit", ID, "--strategy", "merge"], "overwrite"),
        (["commit", ID, ""], "empty"),
        (["commit", ID, b"\xff"], "UTF-8"),
    ],
)
def test_usage_errors(tmp_path, arguments, mention):
    assert mention in Cli(tmp_path).complaint(*arguments)


@contextlib.contextmanager
def scripted_server(state, reply):
    """`reply` gets the start of a request, and returns all the bytes to send."""

    def answer(connection):
        with connection, contextlib.suppress(OSError):
            connection.sendall(reply(connection.recv(65536)))

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=answer, args=[listener.accept()[0]]).start()

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(state / "airlock.sock"))
        listener.listen()
        threading.Thread(target=accept, args=[listener]).start()
        try:
            yield Cli(state)
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def json_reply(value, status=200):
    body = json.dumps(value).encode()
    return b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@pytest.mark.parametrize("options", [[], ["--stat"], ["--format", "tar"], ["--color", "always"]])
def test_a_diff_that_is_cut_short_is_an_error(public_directory, options):
    cut = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n"
    with scripted_server(public_directory, lambda _: cut) as cli:
        done = cli("diff", ID, *options)
    assert done.returncode == 125 and b"incomplete" in done.stderr


def test_a_commit_without_an_answer_is_an_error(public_directory):
    with scripted_server(public_directory, lambda _: json_reply({"applied": []})[:-2]) as cli:
        assert "lost the connection" in cli.complaint("commit", ID)


@pytest.mark.parametrize("command", ["diff", "commit"])
def test_a_name_in_a_refusal_is_harmless(public_directory, command):
    with scripted_server(public_directory, lambda _: json_reply({"message": "no \x1b[2J"}, 500)) as cli:
        assert cli.complaint(command, ID) == "airlock: no \\x1b[2J\n"


def test_a_long_commit_shows_progress_and_wipes_it(public_directory):
    seen = threading.Event()

    def reply(request):
        if request.startswith(b"GET"):
            return json_reply({"progress": {"phase": "staging", "done": 3, "total": 7}})
        seen.wait(scaled(20))
        return json_reply({"applied": [], "skipped": [], "withheld": []})

    with scripted_server(public_directory, reply) as cli:
        status, shown = on_terminal(cli, "commit", ID, watch=lambda shown: b"3/7" in shown and seen.set())
    assert status == 0 and b"Committing: staging 3/7" in shown
    assert shown.endswith(b"\r\x1b[KNothing to commit.\n")
