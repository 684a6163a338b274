"""A client of the executions API."""

import json
import textwrap
from pathlib import Path

from harness import wait_until
from serving import Response

BASE = "/v1/executions"
LONG = "import os, time; os.write(1, b'started\\n'); time.sleep(120)"


def execute(server, code=None, **fields):
    response = server.request("POST", BASE, {"code": code and textwrap.dedent(code), **fields})
    assert response.status == 200, response
    return response.json


def code_of(result):
    return result["error"] and result["error"]["code"]


def so_far(server, execution_id):
    return server.request("GET", f"{BASE}/{execution_id}").json


def wait_for(server, execution_id, **wanted):
    def matching():
        result = so_far(server, execution_id)
        return all(result.get(key) == value for key, value in wanted.items()) and result

    return wait_until(matching, f"{execution_id} has {wanted}")


def evidence_of(result):
    """The directory, once it is complete."""
    directory = Path(result["evidence_dir"])
    wait_until(lambda: (directory / "result.json").exists(), "the evidence is written")
    return directory


def metrics_of(server, **query):
    lines = server.request("GET", "/metrics", query=query).body.decode().splitlines()
    return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if line[0] != "#"}


def write_app(directory, tools=(), files=None, **config):
    config["agents"] = {"main": {"tools": list(tools)}}
    for name, text in {"app.yaml": json.dumps({"config": config}), **(files or {})}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))
    return directory


class Pending:
    """A request that has been sent, and whose response has not been read."""

    accept = "application/json"

    def __init__(self, server, code=None, **fields):
        self.connection = server.connect()
        body = json.dumps({"code": code and textwrap.dedent(code), **fields})
        headers = {"Authorization": f"Bearer {server.token}", "Accept": self.accept}
        self.connection.request("POST", BASE, body.encode(), headers)

    def response(self):
        response = self.connection.getresponse()
        return Response(response.status, response.headers, response.read())

    def leave(self):
        self.connection.close()


class Stream(Pending):
    """Iterates over (event, data)."""

    accept = "text/event-stream"

    def __init__(self, server, code=None, **fields):
        super().__init__(server, code, **fields)
        self.body = self.connection.getresponse()
        assert self.body.headers["Content-Type"] == self.accept, self.body.read()
        name, accepted = next(self)
        assert name == "accepted"
        self.id = accepted["execution_id"]

    def __iter__(self):
        return self

    def __next__(self):
        fields = {}
        for line in self.body:
            if line == b"\n" and "data" in fields:
                return fields["event"], json.loads(fields["data"])
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = value
        raise StopIteration

    def until(self, wanted):
        return next(data for name, data in self if name == wanted)
