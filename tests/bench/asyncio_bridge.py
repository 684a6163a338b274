"""The peer of the tool benchmark: a Python asyncio bridge that takes one call on each connection.

It checks the token and the allowlist, and keeps no record.
"""

import asyncio
import hmac
import json
import os
import socket
import subprocess
import sys

TOKEN = "0123456789abcdef" * 4


async def echo(value):
    return value


TOOLS = {"bench.echo": echo}


async def serve_one(reader, writer):
    request = json.loads(await reader.read())
    if hmac.compare_digest(request["token"], TOKEN) and request["tool"] in TOOLS:
        response = {"ok": True, "value": await TOOLS[request["tool"]](**request["params"])}
    else:
        response = {"ok": False}
    writer.write(json.dumps(response).encode())
    await writer.drain()
    writer.close()


async def serve(path):
    await asyncio.start_unix_server(serve_one, path)
    print("ready", flush=True)
    await asyncio.get_running_loop().run_in_executor(None, sys.stdin.read)


class Bridge:
    """The server, in a process of its own, and a blocking client, which is the quickest kind."""

    def __init__(self, path):
        self.path = os.fspath(path)
        command = [sys.executable, "-B", __file__, self.path]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()

    def call(self, tool, params):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.path)
            connection.sendall(json.dumps({"token": TOKEN, "tool": tool, "params": params}).encode())
            connection.shutdown(socket.SHUT_WR)
            received = b""
            while chunk := connection.recv(65536):
                received += chunk
        return json.loads(received)["value"]

    def close(self):
        self.process.communicate()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
