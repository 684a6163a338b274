"""One server for many tests. Starting and stopping one costs four times as much as a short test."""

import shutil
from pathlib import Path

from serving import BASE, Server


class SharedServer:
    """Lends a server to one test after another. Each finds no sessions, no uppers and no workspaces."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._started = directory, 0
        self._server: Server | None = None

    def borrow(self) -> Server:
        if self._server is None:
            self._started += 1
            directory = self._directory / str(self._started)
            directory.mkdir()
            directory.chmod(0o755)
            self._server = Server(directory)
        return self._server

    def give_back(self) -> None:
        """If the test has harmed the server, that test fails, and the next one gets a new server."""
        try:
            discard_sessions(self._server)
        except BaseException:
            self.stop()
            raise
        try:
            for path in (*self._server.workspaces.iterdir(), *self._server.writable.iterdir()):
                shutil.rmtree(path)
        except OSError:  # such as a directory that the test has closed to its own user
            self.stop()

    def stop(self) -> None:
        server, self._server = self._server, None
        assert server is None or server.stop() == 0, server.log_path.read_text()[-4000:]


def discard_sessions(server: Server) -> None:
    def listed(kind: str) -> list[str]:
        return [row["session_id"] for row in server.request("GET", f"{BASE}/sessions").json.get(kind, [])]

    for session_id in listed("sessions"):
        server.request("DELETE", f"{BASE}/session/{session_id}")
    for session_id in listed("retained"):
        server.request("POST", f"{BASE}/session/{session_id}/discard", {})
    assert listed("sessions") + listed("retained") == []
