"""Drives a server with every kind of execution, and measures what it holds afterwards."""

import concurrent.futures
import dataclasses
import json
import os
import time
from pathlib import Path

from executing import BASE, LONG, Stream, metrics_of, write_app
from harness import wait_until

CLIENTS = 4
ECHO = """
    return { echo = { params = { value = { type = "any" } }, run = function(ctx, params)
      ctx.emit("echoed", params)
      return params.value
    end } }
"""
WITH_TOOLS = "tools.own.echo(value=1); Path('a.txt').write_text(Path('in.txt').read_text())"


def write_echo_app(directory):
    tools = [{"kind": "lua", "alias": "own", "ref": "tools/own.lua"}]
    return write_app(directory, tools, {"tools/own.lua": ECHO})


def _ask(connection, token, method, path, body=None, accept="*/*"):
    headers = {"Authorization": f"Bearer {token}", "Accept": accept}
    connection.request(method, path, body and json.dumps(body).encode(), headers)
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer
    return answer


def _execute(server, connection, number):
    """Of each twenty, one uses a tool and files, and one each is streamed, named, refused and abandoned."""

    def post(wanted, accept="*/*", **body):
        answer = _ask(connection, server.token, "POST", BASE, body, accept)
        assert wanted in answer, answer
        return answer

    match number % 20:
        case 0:
            inputs = {"in.txt": {"text": "a"}}
            result = json.loads(post(b'"success"', code=WITH_TOOLS, inputs=inputs, expect=["a.txt"]))
            _ask(connection, server.token, "GET", f"{BASE}/{result['execution_id']}/artifacts/a.txt")
        case 1:
            post(b"event: stdout", "text/event-stream", argv=["echo", "a"])
        case 2:
            post(b'"success"', argv=["true"], id=f"named-{number}", timeout_s=10 + number % 500)
        case 3:
            post(b'"bad_profile"', argv=["true"], profile="missing")
        case 4:
            Stream(server, LONG).leave()
        case _:
            post(b'"success"', argv=["true"])


def drive(server, first, count):
    def client(offset):
        connection = server.connect()
        for number in range(first + offset, first + count, CLIENTS):
            _execute(server, connection, number)
        connection.close()

    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


@dataclasses.dataclass
class Holdings:
    """Of the host, the spawner and the supervisor together."""

    descriptors: int
    memory_bytes: int
    live_lua_bytes: int  # of the host alone


def _lasting_processes(server):
    tasks = Path(f"/proc/{server.pid}/task").iterdir()
    return [server.pid, *(int(pid) for task in tasks for pid in (task / "children").read_text().split())]


def _anonymous_bytes(pid):
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) * 1024


def holdings(server):
    """Waits until the server is at rest."""

    def is_idle():
        metrics = metrics_of(server)
        busy = ("airlock_executions_running", 'airlock_pool_sandboxes{state="dying"}')
        return not any(metrics[name] for name in busy)

    wait_until(is_idle, "the server is idle")
    pids, counts = _lasting_processes(server), []
    # Expiry and the pool hold some for a moment.
    for _ in range(25):
        counts.append(sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids))
        time.sleep(0.02)
    # Last, because collecting would also close a descriptor that had been forgotten.
    live = metrics_of(server, collect="true")["airlock_lua_heap_bytes"]
    return Holdings(min(counts), sum(map(_anonymous_bytes, pids)), int(live))
