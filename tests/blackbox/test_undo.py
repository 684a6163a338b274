"""Taking back a commit, and the groups of committed files."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

import trees
from committing import commit, fill, texts
from serving import Response, Server, Session

pytestmark = [pytest.mark.unprivileged, pytest.mark.sanitized]

BEFORE = {"edited": "1", "gone/deep/a": "2", "to-file/a": "4", "to-directory": "5", "closed/a": "6"}
CHANGE = (
    "echo 7 >edited; rm -r gone to-file to-directory; echo 8 >to-file; mkdir -p to-directory new/deep;"
    "echo 9 >new/deep/b; ln edited to-directory/link; ln -s edited symlink; chmod 700 closed"
)


def try_undo(session: Session, **fields: object) -> Response:
    return session.request("POST", "/undo", fields)


def undo(session: Session, **fields: object) -> list[str]:
    response = try_undo(session, **fields)
    assert response.status == 200, response
    return sorted(response.json["undone"])


def open_session(server: Server, files: dict[str, str]) -> Session:
    return server.session(fill(server.new_workspace(), files), persist={"enabled": True})


def git(workspace: Path, *words: str) -> str:
    identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
    return subprocess.check_output(["git", *identity, *words], cwd=workspace, text=True).strip()


def test_an_undo_restores_the_workspace_once(server: Server) -> None:
    session = open_session(server, BEFORE)
    before = trees.snapshot(session.workspace)
    session.output(CHANGE)
    assert try_undo(session).error == (409, "NOTHING_TO_UNDO")
    applied = sorted(commit(session)["applied"])
    after = trees.snapshot(session.workspace)
    assert not [path for path in after if path.startswith(b".airlock")]
    assert undo(session, dry_run=True) == applied and trees.snapshot(session.workspace) == after
    assert undo(session) == applied and trees.snapshot(session.workspace) == before
    assert try_undo(session).error == (409, "NOTHING_TO_UNDO")
    assert not list(server.state.rglob("undo"))
    assert try_undo(session, paths=["edited"]).status == 400


def test_files_come_back_as_they_were(server: Server) -> None:
    workspace = fill(server.new_workspace(), {"old/program": "text", "old/read-only/a": "a"})
    old = workspace / "old"
    os.link(old / "program", old / "same")
    os.mkfifo(old / "pipe", 0o640)
    (old / "link").symlink_to("nowhere")
    with (old / "holes").open("wb") as file:
        file.truncate(1 << 30)
    os.setxattr(old / "program", "user.note", b"kept")
    (old / "program").chmod(0o4751)
    (old / "read-only/a").chmod(0o400)
    os.utime(old / "program", ns=(1, 1234567890123456789))

    def facts() -> dict[Path, tuple[int, ...]]:
        found = {path: path.lstat() for path in old.rglob("*") if not path.is_dir()}
        return {
            p: (s.st_mode, s.st_uid, s.st_gid, s.st_nlink, s.st_size, s.st_mtime_ns) for p, s in found.items()
        }

    before = facts()
    session = server.session(workspace, persist={"enabled": True})
    session.output("rm -rf old")
    commit(session)
    assert not old.exists()
    undo(session)
    assert facts() == before and (old / "holes").stat().st_blocks == 0
    assert os.getxattr(old / "same", "user.note") == b"kept"


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("echo mine >edited.new; mv edited.new edited", ["edited"]),
        ("cp -p to-file ../time; echo 0 >to-file; touch -r ../time to-file", ["to-file"]),
        ("chmod 600 new/deep/b; rm symlink", ["new/deep/b", "symlink"]),
        ("echo mine >new/deep/mine", ["new/deep/mine"]),
        ("echo mine >gone", ["gone"]),
        ("rm -r kept", ["kept/a"]),
    ],
)
def test_an_undo_is_refused_if_a_path_has_changed(server: Server, edit: str, named: list[str]) -> None:
    session = open_session(server, BEFORE | {"kept/a": "", "kept/b": ""})
    session.output(CHANGE + "; rm kept/a")
    commit(session)
    subprocess.run(edit, shell=True, cwd=session.workspace, check=True)
    edited = trees.snapshot(session.workspace)
    refusal = try_undo(session)
    assert (refusal.error, sorted(refusal.json["conflicts"])) == ((409, "CONFLICT"), named)
    assert trees.snapshot(session.workspace) == edited


def test_other_paths_and_a_touch_do_not_matter(server: Server) -> None:
    session = open_session(server, {"a": "1", "b": "1"})
    session.output("echo 2 >a")
    commit(session)
    (session.workspace / "a").touch()
    fill(session.workspace, {"b": "mine", "c": "mine"})
    undo(session)
    assert texts(session.workspace) == {"a": "1", "b": "mine", "c": "mine"}


def test_what_was_overwritten_comes_back_after_a_restart(start_server) -> None:
    server = start_server()
    session = open_session(server, {"a": "1"})
    session.output("printf session >a")
    fill(session.workspace, {"a": "mine"})
    commit(session, strategy="overwrite")
    server.process.kill()
    server.process.wait()
    session.server = start_server()
    assert undo(session) == ["a"] and texts(session.workspace) == {"a": "mine"}


@pytest.mark.parametrize(("overwrites", "undos", "left"), [(False, 10, "2"), (True, 12, "mine")])
def test_earlier_commits_follow_in_turn(server: Server, overwrites: bool, undos: int, left: str) -> None:
    session = open_session(server, {"a": "0"})
    for number in range(1, 13):
        session.output(f"printf {number} >a")
        if overwrites and number == 1:
            fill(session.workspace, {"a": "mine"})
        commit(session, strategy="overwrite")
    assert commit(session)["applied"] == []
    for _ in range(undos):
        undo(session)
    assert texts(session.workspace) == {"a": left}
    assert try_undo(session).error == (409, "NOTHING_TO_UNDO")


@pytest.fixture
def repository(server: Server) -> Session:
    """A session whose git commit has been committed to the workspace."""
    workspace = fill(server.new_workspace(), {"a": "1"})
    git(workspace, "init", "-qb", "main")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "first")
    session = server.session(workspace, persist={"enabled": True})
    session.output("echo 2 >a; git -c user.name=S -c user.email=s@example.com commit -qam second")
    commit(session)
    return session


def test_git_status_is_no_change_but_git_add_is(repository: Session) -> None:
    workspace = repository.workspace
    index = (workspace / ".git/index").read_bytes()
    git(workspace, "status")
    assert (workspace / ".git/index").read_bytes() != index
    fill(workspace, {"b": "mine"})
    git(workspace, "add", "b")
    assert try_undo(repository).json["conflicts"] == [".git/index"]
    git(workspace, "rm", "-qf", "b")
    undo(repository)
    assert (git(workspace, "log", "--format=%s"), git(workspace, "status", "-s")) == ("first", "")


def test_objects_stay_only_if_git_may_need_them(repository: Session) -> None:
    workspace = repository.workspace
    assert [path for path in undo(repository, dry_run=True) if "/objects/" in path]
    git(workspace, "branch", "wanted")
    assert not [path for path in undo(repository) if "/objects/" in path]
    git(workspace, "fsck", "--strict")
    assert (git(workspace, "show", "wanted:a"), git(workspace, "show", "main:a")) == ("2", "1")


@pytest.mark.needs_root
def test_groups_of_committed_files(server: Server) -> None:
    workspace = fill(server.new_workspace(), {"replaced": "1", "shared/old": "1", "plain/old": "1"})
    os.chown(workspace, 64010, 64010)
    for path in workspace.rglob("*"):
        os.chown(path, 64010, 64010)
    os.chown(workspace / "replaced", -1, 64011)
    os.chown(workspace / "shared", -1, 64012)
    (workspace / "shared").chmod(0o2775)
    session = server.session(workspace)
    session.output("sed -i s/1/2/ replaced shared/old; mkdir -p shared/a/b; touch shared/a/b/c plain/new")
    session.output("ln -s old shared/link")
    commit(session)
    groups = {str(path.relative_to(workspace)): path.lstat().st_gid for path in workspace.rglob("*")}
    assert groups == (
        {"replaced": 64011, "shared/old": 64010, "plain": 64010, "plain/old": 64010, "plain/new": 64010}
        | dict.fromkeys(["shared", "shared/a", "shared/a/b", "shared/a/b/c", "shared/link"], 64012)
    )
    assert (workspace / "shared/a/b").stat().st_mode & stat.S_ISGID
    assert not (workspace / "shared/a/b/c").stat().st_mode & stat.S_ISGID
