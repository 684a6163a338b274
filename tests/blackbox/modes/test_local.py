"""The modes `none` and `local` for a program."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BINARY, Run, wait_until
from observer import family_of
from tooling import App

LOCAL = ("--mode", "local")
NOBODY = 65534


def test_none_is_refused_with_a_pointer_to_local(airlock):
    run = airlock.run("print('ran')", "--mode", "none")
    assert (run.status, run.stdout, run.lane) == (125, "", "harness")
    assert "'local'" in run.error["message"]


def test_local_has_inputs_tools_and_files_and_says_that_it_was_not_isolated(airlock):
    tool = "return { shout = { run = function(ctx) return ctx.files.read('in.txt'):upper() end } }"
    app = App(airlock, [{"ref": "own.lua"}], {"own.lua": tool}, execution={"runtime": {"mode": "local"}})
    program = """
        import subprocess
        from_shell = subprocess.check_output(["airlock-tool", "own.shout"], text=True)
        Path(FILES_DIR, "out.txt").write_text(tools.own.shout() + from_shell)
    """
    run = app.run(program, options=["--in", airlock.write("in.txt", "abc"), "--expect", "out.txt"])
    assert (run.status, run.result["mode"]) == (0, "local"), run
    assert (airlock.out / "out.txt").read_text() == 'ABC"ABC"\n'
    assert "isolation" in run.result["profile"]["controls_missing"]
    assert "not isolated" in run.result["report_text"]


def test_local_gets_a_clean_environment(airlock):
    run = airlock.command(["env"], *LOCAL, env={"CALLERS_OWN": "1"})
    assert ("FILES_DIR=" in run.stdout, "CALLERS_OWN" in run.stdout) == (True, False)


def test_local_needs_no_root(public_directory):
    shutil.copytree(BINARY.parent / "native", public_directory / "native")
    for name in ("airlock", "airlock-local"):
        shutil.copy(BINARY.parent / name, public_directory)
    os.chown(public_directory, NOBODY, NOBODY)
    command = [public_directory / "airlock", "run", "--json", "--state", public_directory / "state", *LOCAL]
    finished = subprocess.run(
        [*command, "--", "id", "-u"], user=NOBODY, cwd="/", capture_output=True, check=False
    )
    assert Run(finished).stdout == f"{NOBODY}\n"


@pytest.mark.parametrize(
    ("program", "limits", "code"),
    [
        ("import os; os.abort()", {}, "execution_failed"),
        ("import time; time.sleep(30)", {"timeout_s": 0.3}, "timeout"),
        ("while True: pass", {"max_cpu_seconds": 1, "timeout_s": 30}, "cpu_limit"),
        ("bytearray(300 << 20)", {"max_memory_bytes": "128m"}, "execution_failed"),
        ("Path('a').write_bytes(bytes(2 << 20))", {"max_file_bytes": "1m"}, "file_size_limit"),
        (
            "import time; Path('a').write_bytes(bytes(2 << 20)); time.sleep(30)",
            {"max_exec_workspace_delta_bytes": "1m", "workspace_monitor_interval_s": 0.05},
            "exec_workspace_delta_limit",
        ),
    ],
)
def test_local_contains_a_crash_and_keeps_limits(airlock, program, limits, code):
    assert airlock.run(program, *LOCAL, *airlock.limits(**limits)).code == code


def test_local_names_a_command_that_cannot_run(airlock):
    run = airlock.command(["no-such-command"], *LOCAL)
    assert (run.status, run.error["details"]["reason"]) == (125, "command_not_runnable")


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_local_leaves_no_process_and_no_file(airlock, ending):
    note = airlock.directory / "note"
    program = f"""
import subprocess
subprocess.Popen(["sleep", "60"], start_new_session=True)
Path({str(note)!r}).write_text(WORKDIR)
input()"""
    running = airlock.start(program, *LOCAL)
    work = Path(wait_until(lambda: note.exists() and note.read_text(), "the program has started"))
    family = family_of(running.pid)
    assert "sleep" in [member.name for member in family]
    if ending:
        os.kill(running.pid, ending)
        running.process.wait()
    assert running.wait("\n").returncode == {None: 0, signal.SIGINT: 130, signal.SIGKILL: -9}[ending]
    wait_until(lambda: not any(member.alive for member in family) and not work.exists(), "all is gone")
