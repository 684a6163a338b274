"""The file routes of one session, byte for byte as they are on the wire."""

import json
from urllib.parse import urlencode

BOUNDARY = "airlock-test-boundary"
MULTIPART = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
LAST_BOUNDARY = f"--{BOUNDARY}--\r\n".encode()


def part_head(name):
    return (
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"; filename="{name}"\r\n\r\n'.encode()
    )


def part(name, content):
    return (
        part_head(name) + (content if isinstance(content, bytes) else json.dumps(content).encode()) + b"\r\n"
    )


def pair(path, content=b"", **metadata):
    return part("metadata", {"path": str(path), **metadata}) + part("file", content)


class Answer:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    def ok(self):
        """The body of a success."""
        assert self.status == 200, self
        return self.body

    def json(self):
        return json.loads(self.ok().decode())

    @property
    def refusal(self):
        assert self.status >= 400, self
        body = json.loads(self.body.decode())
        assert body["message"]
        return self.status, body["code"]

    def __repr__(self):
        return f"<{self.status} {self.body[:500]!r}>"


class Files:
    def __init__(self, session):
        self.session, self.server, self.root = session, session.server, session.workspace
        self.sh = session.output

    def begin(self, method, route, body=None, headers=None, **query):
        """Sends a request and returns its connection, without reading the answer."""
        connection = self.server.connect()
        target = f"{self.session.path}/{route}?{urlencode(query, doseq=True)}"
        connection.request(
            method, target, body, {"X-EXECD-ACCESS-TOKEN": self.server.token, **(headers or {})}
        )
        return connection

    def send(self, method, route, body=None, headers=None, **query):
        connection = self.begin(method, route, body, headers, **query)
        try:
            return Answer(connection.getresponse())
        finally:
            connection.close()

    def post(self, route, value):
        return self.send("POST", route, json.dumps(value))

    def send_parts(self, *parts):
        return self.send("POST", "files/upload", b"".join(parts) + LAST_BOUNDARY, MULTIPART)

    def upload(self, path, content=b"", **metadata):
        return self.send_parts(pair(path, content, **metadata))

    def download(self, path, byte_range=None, **query):
        return self.send(
            "GET", "files/download", None, byte_range and {"Range": byte_range}, path=path, **query
        )

    def info(self, *paths):
        return self.send("GET", "files/info", path=paths)

    def search(self, path, **query):
        return self.send("GET", "files/search", path=path, **query)

    def list(self, path, **query):
        return self.send("GET", "directories/list", path=path, **query)

    def move(self, source, destination):
        return self.post("files/mv", [{"src": str(source), "dest": str(destination)}])

    def chmod(self, path, mode=None, **entry):
        return self.post("files/permissions", {str(path): {"mode": mode, **entry}})

    def replace(self, path, old, new=None):
        return self.post("files/replace", {str(path): {"old": old, "new": new}})

    def mkdir(self, path, mode=None):
        return self.post("directories", {str(path): {"mode": mode}})

    def remove(self, *paths):
        return self.send("DELETE", "files", path=paths)

    def remove_tree(self, *paths):
        return self.send("DELETE", "directories", path=paths)
