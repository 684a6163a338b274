"""Discarding chosen paths of a session's changes. test_retention.py covers removing an ended session."""

import subprocess

import pytest

from committing import changes, commit, conflicts, fill, session_over, texts
from harness import BINARY
from serving import Response, Server, Session

pytestmark = [pytest.mark.unprivileged, pytest.mark.sanitized]

FILES = {"a": "a", "d/b": "b", "d/c": "c", "d/e/f": "f"}


def try_discard(session: Session, *paths: str) -> Response:
    return session.request("POST", "/discard", {"paths": paths} if paths else None)


def discard(session: Session, *paths: str) -> list[str]:
    response = try_discard(session, *paths)
    assert response.status == 200, response
    discarded: list[str] = response.json["discarded"]
    assert response.json["discarded_count"] == len(discarded)
    return discarded


def seen(session: Session) -> dict[str, str]:
    return dict(line.split(":") for line in session.output("grep -r ''").split())


@pytest.mark.parametrize(
    ("code", "path", "expected"),
    [
        ("printf 2 >a; printf 2 >d/b", "a", FILES | {"d/b": "2"}),
        ("rm a; printf 2 >d/b; printf 2 >d/new; rm -r d/e", "d", {"d/b": "b", "d/c": "c", "d/e/f": "f"}),
        ("mkdir n; echo 1 >n/x; printf 2 >n/y; cd n; cd ..", "n/x", FILES | {"n/y": "2"}),
        ("rm -r d", "d/e/f", {"a": "a", "d/e/f": "f"}),
        ("rm -r d; mkdir d; printf 2 | tee d/b d/new", "d/b", {"a": "a", "d/b": "b", "d/new": "2"}),
        ("rm -r d; mkdir d", "d/e", {"a": "a", "d/e/f": "f"}),
        ("rm -r d; printf 2 >d", "d", FILES),
        ("mv a z", "a", FILES | {"z": "a"}),
        ("printf 2 >a; ln a z", "a", FILES | {"z": "2"}),
        ("mv d/e z", "d/e", FILES | {"z/f": "f"}),
        ("mv d/e z", "z", {"a": "a", "d/b": "b", "d/c": "c"}),
        ("mv d z", "z/e", {"a": "a", "z/b": "b", "z/c": "c"}),
    ],
)
@pytest.mark.parametrize("is_live", [True, False])
def test_only_the_chosen_path_is_the_workspaces_again(
    server: Server, code: str, path: str, expected: dict[str, str], is_live: bool
) -> None:
    session = session_over(server, FILES, persist={"enabled": True})
    session.output(f"{code}; touch other; cat a d/* 2>&- || true")
    if not is_live:
        session.delete()
    assert discard(session, path)[0].startswith(path)
    assert texts(session.workspace) == FILES
    assert not is_live or seen(session) == expected
    commit(session, strategy="fail-on-conflict")
    assert texts(session.workspace) == expected | {"other": ""}


def test_it_resolves_a_conflict(server: Server) -> None:
    session = session_over(server, FILES)
    session.output("echo ours >a")
    fill(session.workspace, {"a": "theirs"})
    assert conflicts(session) == ["a"] and discard(session, f"{session.workspace}/a") == ["a"]
    session.output("sed -i s/theirs/both/ a")
    commit(session, strategy="fail-on-conflict")
    assert texts(session.workspace)["a"] == "both"


def test_it_excuses_no_other_path(server: Server) -> None:
    session = session_over(server, FILES)
    session.output("echo ours >d/b")
    fill(session.workspace, {"d/c": "theirs"})
    assert try_discard(session, "d", "a").json == {
        "removed": False,
        "discarded": ["d/b"],
        "discarded_count": 1,
        "unchanged": ["a"],
    }
    session.output("echo stale >d/c")
    assert conflicts(session) == ["d/c"]


def test_jobs_go_on_and_what_they_use_is_refused(server: Server) -> None:
    session = session_over(server, FILES)
    session.output("printf 2 >a; mkdir n; cd n; sleep 600 >../log & cd ..; until [ -e log ]; do :; done")
    for path in ("log", "n"):
        refusal = try_discard(session, "a", path)
        assert refusal.error == (409, "CONFLICT") and f"'{path}'" in refusal.json["message"]
    assert discard(session, "a") == ["a"] and session.output("jobs -r")
    assert changes(session) == {"log": "added", "n": "added"}


def test_everything_of_a_live_session(server: Server) -> None:
    second = server.new_workspace()
    session = session_over(server, FILES, overlays=[{"path": str(second)}])
    session.output(
        f"mv d/e z; mkfifo p; touch {second}/x; v=kept; cd d; sleep 600 >log & until [ -e log ]; do :; done"
    )
    assert discard(session) == ["d/e", "d/e/f", "d/log", "p", "z", "z/f", "x"]
    assert session.output(f"echo $v; ls {second}; ls; jobs; cd ..").split() == ["kept", "b", "c", "e"]
    assert seen(session) == FILES and changes(session) == {}


def test_a_path_beneath_a_replaced_directory(server: Server) -> None:
    session = session_over(server, FILES)
    session.output("rm -r d; printf 2 >d")
    refusal = try_discard(session, "d/b")
    assert refusal.status == 409 and "replaced the directory 'd'" in refusal.json["message"]
    assert seen(session) == {"a": "a", "d": "2"}


@pytest.mark.parametrize(
    "body", [{"paths": []}, {"paths": [""]}, {"paths": ["../a"]}, {"paths": "a"}, {"paths": ["a"] * 1001}]
)
def test_a_bad_request_discards_nothing(server: Server, body: object) -> None:
    session = server.session()
    session.output("touch a")
    assert session.request("POST", "/discard", body).error == (400, "INVALID_REQUEST_BODY")
    assert changes(session) == {"a": "added"}


def test_the_command(server: Server) -> None:
    session = session_over(server, FILES)
    session.output("printf 2 | tee a d/b")
    words = [BINARY, "session", "discard", "--state", server.state, session.id[:8], "./d/", "typo"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout == "Discarded the changes to 1 path:\n  d/b\n" and "'typo'" in done.stderr
    assert changes(session) == {"a": "modified"}
