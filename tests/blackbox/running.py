"""Runs that a test follows while they are in progress."""

import json

from harness import wait_until


class LiveRun:
    """A foreground run whose events are read only on demand. It is queued by the time this returns."""

    def __init__(self, session, code, **fields):
        self.connection = session.server.connect()
        headers = {"X-EXECD-ACCESS-TOKEN": session.server.token}
        self.connection.request("POST", f"{session.path}/run", json.dumps({"code": code, **fields}), headers)
        self.response = self.connection.getresponse()
        assert self.response.status == 200, self.response.read()
        self.events = (json.loads(line) for line in self.response if line != b"\n")
        assert next(self.events)["type"] == "init"

    def next_line(self):
        return next(event["text"] for event in self.events if event["type"] == "stdout")

    def finish(self):
        """Returns the last event."""
        *_, last = self.events
        self.disconnect()
        return last

    def disconnect(self):
        self.response.close()
        self.connection.close()


class BackgroundRun:
    def __init__(self, session, code, **fields):
        response = session.request("POST", "/run", {"code": code, "background": True, **fields})
        assert response.status == 202, response
        self.session, self.started = session, response.json
        self.route = f"/runs/{self.started['run_id']}"

    @property
    def status(self):
        return self.session.request("GET", self.route).json

    def logs(self, **query):
        return self.session.request("GET", f"{self.route}/logs", query=query)

    def wait(self):
        """Returns the final status."""
        wait_until(lambda: not self.status["running"], "the background run ends")
        return self.status


def until_exists(path):
    """Shell code that waits for a file."""
    return f"until [ -e {path} ]; do sleep 0.01; done"
