"""`airlock explain` and the real sandbox agree, on random profiles, paths, variables and calls."""

import json
import os
import random

import pytest

from tooling import App

pytestmark = pytest.mark.unprivileged

SEEDS = range(int(os.environ.get("AIRLOCK_TEST_SEEDS", "4")))

# Reads come first, so that no write changes their answer. A directory counts as read if the host's shows.
PROBE = """
import json, os, sys, tempfile

def succeeds(action, path):
    try:
        return action(path) is not False
    except OSError:
        return False

def read(path):
    return "marker" in os.listdir(path) if os.path.isdir(path) else open(path, "rb").close()

def write(path):
    if os.path.isdir(path):
        return tempfile.TemporaryFile(dir=path).close()
    os.makedirs(os.path.dirname(path), exist_ok=True)
    is_new = not os.path.lexists(path)
    open(path, "ab").close()
    if is_new:  # or it could stand where a later path needs a directory
        os.unlink(path)

reads, writes = json.loads(sys.argv[1])
outcomes = [succeeds(read, path) for path in reads], [succeeds(write, path) for path in writes]
print(json.dumps([*outcomes, dict(os.environ)]))
"""
ALSO_READ = ["/bin/sh", "/etc/os-release", "/dev/null", "/usr/lib/../bin/env"]
ALSO_WRITTEN = ["/dev/null", "/dev/shm/a/b", "/home/sandbox/.cache/x", "/workspace/out/x"]
VARIABLES = ["TZ", "HOME", "PATH", "LANG", "AIRLOCK_X", "SSH_X", "PYTHONPATH", "PYTHONUNBUFFERED", "HELD"] + [
    prefix + suffix for prefix in ("A", "AB", "aws_", "B") for suffix in ("_X", "_TOKEN", "_secret")
]


def lua(value):
    if isinstance(value, dict):
        return "{\n" + "".join(f"{key} = {lua(item)},\n" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{\n" + "".join(lua(item) + ",\n" for item in value) + "}"
    return json.dumps(value)


def grow_tree(dice, top):
    """Returns its directories, and paths to ask about: files, links, and paths through links."""
    directories, files, links = [top], [], []
    top.mkdir(exist_ok=True)
    outside = top.parent / "outside"
    outside.touch()
    for number in range(7):
        directories.append(dice.choice(directories) / f"d{number}")
        directories[-1].mkdir()
    for directory in directories:
        (directory / "marker").touch()
        files.append(directory / "file")
        files[-1].touch()
        files[-1].chmod(dice.choice([0o644, 0o644, 0o600, 0o666, 0o444, 0o200]))
    for number in range(6):
        link, target = dice.choice(directories) / f"l{number}", dice.choice(directories + files + links)
        link.symlink_to(dice.choice([target, os.path.relpath(target, link.parent), outside, link.name]))
        links.append(link)
    for directory in directories[1:]:
        directory.chmod(dice.choice([0o755, 0o755, 0o755, 0o777, 0o711, 0o700]))
    through = [link / "file" for link in links] + [f"{path}/../file" for path in directories[1:]]
    return directories, [str(path) for path in directories + files + links + through]


def random_rules(dice):
    patterns = [*VARIABLES, "A*", "*_X", "*"]
    return {
        "pass": dice.sample(patterns, 4),
        "drop": dice.sample(patterns[:-1], 2),
        "set": dict.fromkeys(dice.sample(VARIABLES[4:], 2), "set"),
        "default": dict.fromkeys(dice.sample(VARIABLES[4:], 2), "default"),
    }


def caller_environment():
    values = {name: f"given-{name}" for name in VARIABLES}
    return values | {
        "PATH": "/usr/bin:/bin:/given-PATH",
        "HOME": "/given-HOME",
        "HELD": "x-secret-value",
        "S": "secret-value",
    }


def explained(airlock, options, *question):
    done = airlock.cli("explain", "--json", *options, *question, env=caller_environment())
    assert done.returncode in (0, 1), done
    answer = json.loads(done.stdout)
    assert (
        answer["allowed"] == (done.returncode == 0)
        and answer["rule" if answer.get("code") is None else "code"]
    )
    return answer


def disagreements(airlock, options, reads, writes, probe):
    """Asks before the probe runs, since that may change the host."""
    questions = (
        [("read", p) for p in reads] + [("write", p) for p in writes] + [("env", n) for n in VARIABLES]
    )
    answers = [explained(airlock, options, *question) for question in questions]
    were_read, were_written, environment = json.loads(probe(json.dumps([reads, writes])))
    truths = were_read + were_written + [f"given-{name}" in environment.get(name, "") for name in VARIABLES]
    assert True in were_read and False in were_read and True in were_written and False in were_written
    assert "secret-value" not in json.dumps(environment)
    return [answer for answer, truth in zip(answers, truths, strict=True) if answer["allowed"] != truth]


def write_app(directory, name, profile):
    (directory / "profiles").mkdir(parents=True)
    (directory / "app.yaml").write_text("config: {secrets: {s: {env: S}}}")
    (directory / "profiles" / f"{name}.lua").write_text("return " + lua(profile))
    return [str(directory / "app.yaml"), str(directory / "profiles" / f"{name}.lua")]


def sample_paths(dice, paths, directories):
    reads = [path for path in dice.sample(paths, 24) if os.path.exists(path)] + ALSO_READ
    missing = [f"{dice.choice(directories)}/new{number}/x" for number in range(4)]
    # A link that leads nowhere would be written through, and so change the answer for its target.
    writes = [path for path in dice.sample(paths, 14) if os.path.exists(path)]
    return reads, writes + missing + ALSO_WRITTEN


@pytest.mark.parametrize("seed", SEEDS)
def test_paths_and_variables_of_an_execution(airlock, public_directory, seed):
    dice = random.Random(seed)
    directories, paths = grow_tree(dice, public_directory / "tree")
    app, shown = dice.choice(directories) / "app", dice.sample(directories[1:], 2) + directories[: seed % 2]
    shown = [path for path in shown if all(os.stat(above).st_mode & 1 for above in path.parents)]
    profile = {"read_only": [str(path) for path in shown], "env": random_rules(dice)}
    own_files = write_app(app, "executor", profile)
    reads, writes = sample_paths(dice, paths, directories)

    def probe(argument):
        run = airlock.command(
            ["/usr/bin/python3", "-c", PROBE, argument], "--app", app, env=caller_environment()
        )
        assert run.status == 0, run
        return run.stdout

    assert disagreements(airlock, ["--app", app], reads + own_files, writes, probe) == []


@pytest.mark.parametrize("seed", SEEDS)
def test_paths_and_variables_of_a_session(airlock, start_server, public_directory, seed):
    dice = random.Random(1000 + seed)
    directories, paths = grow_tree(dice, public_directory / "tree")
    (public_directory / "workspaces").mkdir()
    workspace, other = public_directory / "workspaces/own", public_directory / "workspaces/other"
    inner_directories, inner_paths = grow_tree(dice, workspace)
    other.write_text("another's")
    session = {"root": dice.choice(["host", "system"]), "hidden": [str(dice.choice(directories[1:]))]}
    profile = {"read_only": [str(directories[0])], "env": random_rules(dice), "session": session}
    profile["ceiling"] = {"env": ["A*", "PATH", "*_X"]} if seed % 2 else {}
    app, mode = public_directory / "app", ["overlay", "rw", "ro"][seed % 3]
    own_files = write_app(app, "strict", profile | {"extends": "strict"})
    server = start_server("--app", app, env=caller_environment())
    reads, writes = sample_paths(dice, paths + inner_paths, directories + inner_directories)

    def probe(argument):
        script = f"exec 3<<'END'\n{PROBE}\nEND\n/usr/bin/python3 /dev/fd/3 '{argument}'"
        return server.session(workspace, mode).output(script)

    options = ["--app", app, "--state", server.state, "--allow-workspace", server.workspaces]
    options += ["--workspace", workspace, "--workspace-mode", mode]
    reads += [*own_files, str(other), str(server.log_path)]
    assert disagreements(airlock, options, reads, writes, probe) == []


CLAIMS, NAMES = ["a", "b", "c"], ["one", "two", "three", "four"]
VETO = """
    local shipped = require("shipped.policy.allowlist")
    return {
      check = function(configured, disabled, tool_id, identity)
        if tool_id:find("two$") and identity.roles[1] ~= "staff" then
          return nil, { code = "staff_only", message = "this is for staff" }
        end
        return shipped.check(configured, disabled, tool_id)
      end,
    }
"""


def some(dice, items, most):
    return dice.sample(items, dice.randint(0, most))


def random_app(dice, airlock):
    files, entries = {"policy/allowlist.lua": VETO} if dice.random() < 0.5 else {}, []
    for alias in ("p", "q"):
        tools = {}
        for name in NAMES:
            params = {"n": {"type": "integer", "required": dice.random() < 0.2}, "who": {"type": "string"}}
            tools[name] = {"params": params, "grants": some(dice, CLAIMS, 1), "run": "RUN"}
            tools[name]["cost"] = dice.choice([0, 0, 0, 9])
        files[f"tools/{alias}.lua"] = "return " + lua(tools).replace('"RUN"', "function() return 1 end")
        entry = {"ref": f"tools/{alias}.lua", "allowed": dice.sample(NAMES, 3)}
        account = {"provider": "mail", "claims": ["send"]}
        entry["rules"] = {dice.choice(NAMES): dice.choice([{"grants": ["c"]}, {"account": account}])}
        entries.append(entry | ({"bind": {"who": "tenant"}} if alias == "q" else {}))
    # Only the cost of a call itself can exceed this, so the order of calls does not matter.
    return App(airlock, entries, files, budget={"max_calls": 100, "per_user_daily": {"max_cost": 5}})


@pytest.mark.parametrize("seed", SEEDS)
def test_tool_calls(airlock, seed):
    dice = random.Random(2000 + seed)
    app, codes = random_app(dice, airlock), set()
    ids = [f"{alias}.{name}" for alias in "pq" for name in NAMES]
    app.grant("add", "--user", "u0", *dice.sample(CLAIMS, 2))
    app.grant("add", "--user", "u0", "--account", "mail", *some(dice, ["send"], 1))
    for number in range(3):
        request = {
            "user": f"u{number}",
            "permissions": some(dice, CLAIMS, 3),
            "roles": some(dice, ["staff"], 1),
        }
        context = {
            "request": request | ({"tenant": "t"} if number else {}),
            "disabled_tools": some(dice, ids, 1),
        }
        shapes = [{"n": 1}] * 6 + [{}, {"n": "x"}, {"m": 1}]
        calls = [(tool_id, dice.choice(shapes)) for tool_id in [*ids, "p.on"]]
        options = ["--app", app.directory, "--state", airlock.state]
        options += ["--context", airlock.write("context.json", json.dumps(context))]
        answers = [
            explained(airlock, options, "call", tool_id, json.dumps(params)) for tool_id, params in calls
        ]
        failures = app.answer(f"answer(*(failure_of(i, **params) for i, params in {calls}))", context=context)
        for answer, failure in zip(answers, failures, strict=True):
            assert (answer["allowed"], answer.get("code")) == (failure["code"] is None, failure["code"]), (
                answer
            )
            if "rule" in (details := failure.get("details") or {}):
                assert (answer["rule"], answer.get("rule_at")) == (details["rule"], details.get("rule_at"))
            codes.add(failure["code"])
    assert len(codes) >= 4


def test_system_calls(airlock):
    """Each of these calls is harmless, and no kernel answers it with EDOM."""
    dice = random.Random(3000)
    numbers = {"x86_64": {"getpgid": 121, "getsid": 124}, "aarch64": {"getpgid": 155, "getsid": 156}}
    numbers = numbers[os.uname().machine]
    tests = [{"equals": dice.sample(range(1, 40), 9)}, {"has_bits": 6}, {"above": dice.randrange(25, 40)}]
    refuse = [
        {"calls": [name], "argument": index, "error": "EDOM"} | test
        for name, index, test in zip(["getpgid", "getsid", "getsid"], [0, 0, 1], tests, strict=True)
    ]
    app = airlock.app({"app.yaml": "", "seccomp/default.lua": "return " + lua({"refuse": refuse})})
    calls = [(dice.choice(list(numbers)), dice.randrange(40), dice.randrange(40)) for _ in range(40)]
    program = f"""if True:
        import ctypes, errno, json
        libc = ctypes.CDLL(None, use_errno=True)
        def is_allowed(name, *values):
            failed = libc.syscall({numbers}[name], *map(ctypes.c_long, values)) < 0
            return not failed or ctypes.get_errno() != errno.EDOM
        print(json.dumps([is_allowed(*call) for call in {calls}]))
    """
    truths = airlock.run(program, "--app", app).printed_json()
    assert [explained(airlock, ["--app", app], "syscall", *call)["allowed"] for call in calls] == truths
    assert True in truths and False in truths
