"""After a commit, real git on the host runs nothing that the session planted."""

import os
import subprocess

import pytest

pytestmark = [pytest.mark.shared_server, pytest.mark.unprivileged, pytest.mark.container]

IDENTITY = "-c user.name=A -c user.email=a@example.test"
GIT_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

PERMISSIVE = """
return { review = function(_, changes)
  local verdicts = {}
  for index in ipairs(changes) do verdicts[index] = true end
  return verdicts
end }
"""

# Each makes git run ./plant, which leaves a file beside itself.
PLANTS = {
    "hook": "cp plant .git/hooks/pre-commit",
    "linked hooks": "mkdir h; cp plant h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks",
    "hooks path": "mkdir h; cp plant h/pre-commit; git config core.hooksPath h",
    "fsmonitor": "git config core.fsmonitor $PWD/plant",
    "one line": 'echo "[user][CORE]FsMonitor=$PWD/plant" >>.git/config',
    "filter": "git config filter.f.clean $PWD/plant; echo '* filter=f' >.gitattributes",
    "include": "git config -f more core.fsmonitor $PWD/plant; git config include.path ../more",
    "linked config": "git config core.fsmonitor $PWD/plant; mv .git/config c; ln -s ../c .git/config",
    "worktree config": "git config extensions.worktreeConfig true;"
    "git config --worktree core.fsmonitor $PWD/plant",
    "commondir": "cp -r .git other; cp plant other/hooks/pre-commit; echo ../other >.git/commondir",
    "git file": "cp plant .git/hooks/pre-commit; mv .git other; echo 'gitdir: other' >.git",
    "git link": "cp plant .git/hooks/pre-commit; mv .git other; ln -s other .git",
    "bare root": "cp plant .git/hooks/pre-commit; git config core.worktree $PWD; mv .git/* .",
}


def host(directory, code, check=True):
    environment = GIT_ENVIRONMENT | {"GIT_CEILING_DIRECTORIES": str(directory.parent)}
    done = subprocess.run(
        ["bash", "-ec", code], cwd=directory, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 or not check, done
    return done.stdout.strip()


def repository_session(server, prepare="true"):
    workspace = server.new_workspace()
    host(workspace, f"git init -q; git {IDENTITY} commit -q --allow-empty -m first; {prepare}")
    return server.session(workspace)


def commit(session):
    response = session.request("POST", "/commit", {})
    assert response.status == 200, response
    return response.json


def plant_and_use(server, plant):
    """Returns what was withheld, and whether the plant ran on the host."""
    session = repository_session(server)
    session.output(f"""printf '#!/bin/sh\\ntouch %s/ran\\n' "$PWD" >plant; chmod +x plant; {plant}""")
    assert session.output("rm -f ran; ls plant") == "plant"
    withheld = commit(session)["withheld"]
    host(session.workspace, f"git add plant; git {IDENTITY} commit -m second", check=False)
    return withheld, (session.workspace / "ran").exists()


def serve_policy(start_server, airlock, source):
    return start_server("--app", airlock.app({"app.yaml": "", "policy/commit.lua": source}))


@pytest.mark.parametrize("name", PLANTS)
def test_a_plant_is_withheld_and_does_not_run(server, name):
    withheld, ran = plant_and_use(server, PLANTS[name])
    assert withheld and not ran


@pytest.mark.parametrize("name", PLANTS)
def test_the_same_plant_runs_under_a_permissive_policy(start_server, airlock, name):
    assert plant_and_use(serve_policy(start_server, airlock, PERMISSIVE), PLANTS[name]) == ([], True)


def test_everyday_git_crosses_whole(server):
    session = server.session()
    session.output(
        "git init -q && git config user.name A && git config user.email a@example.test && touch a"
        " && git add a && git commit -qm first && git branch hooks/new && git checkout -qb config"
        " && git remote add origin https://example.test/a.git"
    )
    assert commit(session)["withheld"] == []
    assert session.request("GET", "/diff", query={"format": "json"}).json["changes"] == []
    assert host(session.workspace, "git fsck; git status --short; git log --format=%an:%s") == "A:first"


def test_submodules_and_worktrees_cross_without_their_hooks(server):
    session = repository_session(server)
    session.output(
        "git clone -q . /tmp/lib && git -c protocol.file.allow=always submodule -q add /tmp/lib deps/lib"
        " && git worktree add -q tree && git init -q nested"
        " && touch .git/modules/deps/lib/hooks/post-merge nested/.git/hooks/pre-push"
    )
    hooks = [".git/modules/deps/lib/hooks/post-merge", "nested/.git/hooks/pre-push"]
    assert sorted(commit(session)["withheld"]) == hooks
    for checkout in ("deps/lib", "tree"):
        assert host(session.workspace / checkout, "git status --short; git log --format=%s") == "first"


def test_the_rest_of_the_configuration_crosses_and_old_values_stay(server):
    session = repository_session(server, "git config core.pager less; git config core.editor vi")
    session.output("git config core.pager ./plant; git config user.name B")
    for _ in range(2):
        answer = commit(session)
        assert answer["withheld"] == [".git/config"] and "core.pager" in answer["reasons"][".git/config"]
        values = host(session.workspace, "for k in core.pager core.editor user.name; do git config $k; done")
        assert values.split() == ["less", "vi", "B"]


@pytest.mark.parametrize("spoil", ["echo '[core'", "yes '# padding' | head -c 1100000"])
def test_configuration_that_cannot_be_checked_stays_out(server, spoil):
    session = repository_session(server)
    before = (session.workspace / ".git/config").read_text()
    session.output(f"{spoil} >>.git/config")
    assert commit(session)["withheld"] == [".git/config"]
    assert (session.workspace / ".git/config").read_text() == before


@pytest.mark.parametrize(
    "source",
    [
        "return { review = function() error('broken') end }",
        "return { review = function() return {} end }",
        "return { review = function() while true do end end }",
        "return { review = function() return { true, { inspect = true } } end, inspect = error }",
    ],
)
def test_a_policy_that_fails_commits_nothing(start_server, airlock, source):
    session = serve_policy(start_server, airlock, source).session()
    session.output("touch a b")
    response = session.request("POST", "/commit", {})
    assert response.status >= 400 and "policy" in response.json["message"]
    assert os.listdir(session.workspace) == []
