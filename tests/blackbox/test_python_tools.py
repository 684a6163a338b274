"""Python modules as tools, and tools that are isolated one by one."""

import ast
import os
import socket

import pytest

from harness import wait_until
from observer import family_of
from tooling import RANDOM_VALUES, App, files_holding, user

pytestmark = pytest.mark.unprivileged

SECRET = "c03f5a9e-only-for-the-worker"

CRM = '''
    import asyncio, dataclasses, datetime, decimal, os, socket, threading, time
    from os.path import join
    from typing import Literal, Optional

    from lib.names import greeting

    _runs = 0
    _threads, _tasks = threading.Barrier(20), []

    def find(name: str, limit: int = 3, tags: Optional[list[str]] = None,
             order: Literal["up", "down"] = "up"):
        """Find customers.

        Args:
            name: Part of a name.
        """
        global _runs
        _runs += 1
        return [greeting(name), limit, tags, order]

    def runs(): return _runs
    def echo(value): return value
    async def echo_later(value): return value
    def meet(): return _threads.wait(20)

    async def meet_later():
        _tasks.append(None)
        while len(_tasks) < 20:
            await asyncio.sleep(0.01)

    @dataclasses.dataclass
    class Invoice:
        day: datetime.date
        total: decimal.Decimal
        tags: set

    def invoice(): return Invoice(datetime.date(2030, 1, 2), decimal.Decimal("1.10"), {"due"})

    def whoami(ctx):
        print("printed", ctx.secret("key"))
        ctx.emit("seen", {"key": ctx.secret("key")})
        ctx.delta("some text")
        return [ctx.identity["user"], ctx.config["region"], ctx.secret("key")]

    def leak(ctx): raise KeyError(ctx.secret("key"))
    def throw(): raise ValueError("the gears jammed")
    def leave(): raise SystemExit(1)
    def crash(): os._exit(3)
    def hang(): time.sleep(60)
    def flood(): return "x" * (17 << 20)
    def odd(): return object()

    def surroundings(port: int):
        with socket.socket() as probe:
            reaches = probe.connect_ex(("127.0.0.1", port)) == 0
        capabilities = [line.split()[1] for line in open("/proc/self/status") if line.startswith("CapEff")]
        return dict(uid=os.getuid(), pid=os.getpid(), reaches=reaches, env=list(os.environ), can=capabilities)
'''
FILES = {"tools/crm.py": CRM, "lib/names.py": "def greeting(name): return 'dear ' + name"}


def crm(airlock, **entry):
    entry |= {"kind": "python", "ref": "tools/crm.py", "config": {"region": "north"}}
    entry["rules"] = {"hang": {"timeout_s": 1}} | entry.get("rules", {})
    return App(airlock, [entry], FILES, {"CRM_KEY": SECRET}, secrets={"key": {"env": "CRM_KEY"}})


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


class TestAPythonTool:
    def test_is_called_as_it_was_written(self, airlock):
        program = (
            "answer(tools.crm.find(name='Ann'), tools.crm.find(name='', tags=['a']), tools.crm.invoice())"
        )
        assert crm(airlock).answer(program) == [
            ["dear Ann", 3, None, "up"],
            ["dear ", 3, ["a"], "up"],
            {"day": "2030-01-02", "total": "1.10", "tags": ["due"]},
        ]

    def test_does_not_run_when_refused(self, airlock):
        program = """
            wrong = [{}, {"name": 1}, {"name": "", "order": "left"}, {"name": "", "tags": [1]}]
            wrong.append({"name": "", "x": 1})
            codes = [code_of("crm.find", **params) for params in [*wrong, {"name": ""}]]
            answer(*codes, code_of("crm.join"), code_of("crm.whoami", ctx={}), tools.crm.runs())
        """
        assert crm(airlock, rules={"find": {"grants": ["crm:read"]}}).answer(program) == [
            "missing_required",
            *["type_mismatch"] * 3,
            "unknown_param",
            "consent_required",
            "unknown_tool",
            "unknown_param",
            0,
        ]

    @pytest.mark.parametrize("name", ["echo", "echo_later"])
    def test_gives_random_json_and_bytes_back_unchanged(self, airlock, name):
        values = "EDGES + [1.0, dice.randbytes(4 << 20)] + [random_value() for _ in range(500)]"
        assert crm(airlock).answer(RANDOM_VALUES, f"answer(*changed_by(tools.crm.{name}, {values}))") == []

    @pytest.mark.parametrize("name", ["meet", "meet_later"])
    def test_serves_calls_at_the_same_time(self, airlock, name):
        program = f"answer(len(await asyncio.gather(*(crm.{name}() for _ in range(20)))))"
        assert crm(airlock).answer(program) == [20]

    def test_gets_the_context_and_leaks_no_secret(self, airlock):
        run = crm(airlock).run("answer(tools.crm.whoami(), failure_of('crm.leak'))", context=user("ann"))
        value, failure = run.printed_json()
        assert value == ["ann", "north", "[secret:key]"]
        assert failure["message"] == "KeyError: '[secret:key]'"
        assert [event["data"] for event in run.result["events"]] == [{"key": "[secret:key]"}]
        assert [delta["text"] for delta in run.result["deltas"]] == ["some text"]
        assert "printed [secret:key]" in (run.evidence / "logs/supervisor.log").read_text()
        assert files_holding(SECRET, airlock.state) == []

    @pytest.mark.parametrize(
        ("name", "code"),
        [
            ("throw", "tool_error"),
            ("leave", "tool_error"),
            ("odd", "tool_error"),
            ("crash", "outcome_unknown"),
            ("hang", "tool_timeout"),
            ("flood", "result_too_large"),
        ],
    )
    @pytest.mark.parametrize("mode", ["none", "local", "native"])
    def test_that_misbehaves_fails_that_call_alone(self, airlock, name, code, mode):
        program = f"answer(code_of('crm.{name}'), tools.crm.echo(value=1))"
        assert crm(airlock, runtime={name: mode}).answer(program) == [code, 1]

    @pytest.mark.parametrize(("source", "cause"), [("def (", "SyntaxError"), ("import absent", "'absent'")])
    def test_that_does_not_load_keeps_the_program_from_starting(self, airlock, source, cause):
        run = App(airlock, [{"kind": "python", "ref": "bad.py"}], {"bad.py": source}).run("pass")
        assert (run.status, run.error["details"]["reason"]) == (125, "bad_app")
        assert cause in run.error["message"]

    @pytest.mark.parametrize("mode", ["none", "local", "native"])
    def test_that_is_still_running_ends_with_the_execution(self, airlock, mode):
        app = crm(airlock, runtime={"hang": mode}, rules={"hang": {"timeout_s": 60}})
        program = "asyncio.create_task(crm.hang()); await asyncio.sleep(0.3); await crm.runs(); input()"
        running = app.start(program)
        app.wait_for_call()
        family = family_of(running.pid)
        run = running.finish("\n")
        assert [call["code"] for call in run.result["tool_calls"]] == ["outcome_unknown", None]
        wait_until(lambda: not any(member.alive for member in family), "no process is left")


class TestIsolatingOneTool:
    @pytest.mark.parametrize("mode", ["none", "local", "native"])
    def test_decides_what_it_can_reach(self, airlock, port, mode):
        program = f"answer(*(tools.crm.surroundings(port={port}) for _ in range(2)))"
        first, second = crm(airlock, runtime={"surroundings": mode}).answer(program)
        assert (first["reaches"], first["uid"] == os.getuid()) == (mode != "native", mode != "native")
        assert int(first["can"][0], 16) == 0
        assert "CRM_KEY" not in first["env"]
        assert mode == "native" or (first["pid"] == second["pid"]) == (mode == "none")

    @pytest.mark.parametrize("mode", ["local", "native"])
    def test_keeps_its_imports_and_values_but_withholds_secrets(self, airlock, mode):
        app = crm(airlock, runtime=dict.fromkeys(["find", "echo", "leak"], mode))
        program = """
            answer(tools.crm.find(name="Ann")[0], changed_by(tools.crm.echo, [EDGES]), failure_of("crm.leak"))
        """
        greeting, changed, failure = app.answer(RANDOM_VALUES, program)
        assert (greeting, changed) == ("dear Ann", [])
        assert "has no secret" in failure["message"]

    @pytest.mark.parametrize("mode", ["local", "native"])
    def test_works_for_lua_too(self, airlock, mode):
        source = """
            return {
              echo = { params = { value = { type = "any" } }, run = function(ctx, params)
                print("hello from " .. ctx.identity.user)
                return params.value
              end },
              leak = { run = function(ctx) return ctx.secret("key") end },
              hang = { timeout_s = 1, run = function()
                return string.rep("a", 40):find(string.rep("a-", 30) .. "b")
              end },
            }
        """
        entry = {"ref": "tools/own.lua", "runtime": dict.fromkeys(["echo", "leak", "hang"], mode)}
        program = "answer(code_of('own.hang'), changed_by(tools.own.echo, [EDGES]), failure_of('own.leak'))"
        run = App(airlock, [entry], {"tools/own.lua": source}).run(
            RANDOM_VALUES, program, context=user("ann")
        )
        code, changed, failure = run.printed_json()
        assert (code, changed) == ("tool_timeout", [])
        assert "an isolated tool has no ctx.secret" in failure["message"]
        assert "hello from ann" in (run.evidence / "logs/supervisor.log").read_text()


class TestDescribingTools:
    def test_as_json_schema(self, airlock):
        app = crm(airlock, allowed=["find"], rules={"find": {"grants": ["crm:read"], "cost": 2}})
        (tool,) = app.cli("tools", "--app", app.directory)["tools"]
        assert (tool["id"], tool["description"]) == ("crm.find", "Find customers.")
        assert (tool["grants"], tool["cost"]) == (["crm:read"], 2)
        assert tool["input_schema"] == {
            "type": "object",
            "additionalProperties": False,
            "required": ["name"],
            "properties": {
                "name": {"type": "string", "description": "Part of a name."},
                "limit": {"type": "integer", "default": 3},
                "tags": {"type": ["array", "null"], "items": {"type": "string"}, "default": None},
                "order": {"type": "string", "enum": ["up", "down"], "default": "up"},
            },
        }

    def test_as_python_without_what_the_context_turns_off_and_without_secrets_set(self, airlock):
        app = crm(airlock, allowed=["find", "runs"])
        context = airlock.write("context.json", '{"disabled_tools": ["crm.runs"]}')
        stubs = airlock.cli("tools", "--app", app.directory, "--context", context).stdout
        (function,) = (node for node in ast.walk(ast.parse(stubs)) if isinstance(node, ast.FunctionDef))
        assert (function.name, ast.unparse(function.args)) == (
            "find",
            "*, name: str, limit: int=3, order: Literal['up', 'down']='up', tags: list[str] | None=None",
        )

    def test_of_every_shipped_module_is_valid_python(self, airlock):
        app = App(airlock, [{"ref": f"shipped.{name}"} for name in ("http", "kv", "sql", "hosted")])
        namespace = {}
        exec(airlock.cli("tools", "--app", app.directory).stdout, namespace)
        assert "SELECT" in namespace["tools"].sql.query.__doc__
