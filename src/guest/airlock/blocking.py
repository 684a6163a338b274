"""Blocking calls, on one connection per thread and one call at a time."""

from __future__ import annotations

import os
import socket
import threading
import time

from airlock.wire import (
    CONNECTION_LOST,
    CONNECTION_REFUSAL_ID,
    BridgeSocket,
    Response,
    connect,
    request_frame,
)

WATCH_SECONDS = 0.00015
LONGEST_REST = 255

# Maps a process id to the thread's idle connection, so a forked child never finds its parent's.
idle = threading.local()


def take_connection(key: str) -> BridgeSocket:
    """An idle connection has nothing to read, unless the supervisor has gone."""
    connection: BridgeSocket | None = vars(idle).pop(key, None)
    return connection if connection is not None and not connection.readiness.poll(0) else connect()


def watch_briefly(connection: BridgeSocket) -> None:
    """Waking a sleeping core can take longer than a quick tool does, so this waits without sleeping.

    After each miss it sits out more calls: the tool is slow, or the supervisor needs this very core.
    """
    if connection.rests_left > 0:
        connection.rests_left -= 1
        return
    deadline = time.monotonic() + WATCH_SECONDS
    while not connection.readiness.poll(0):
        if time.monotonic() > deadline:
            connection.rests_left = connection.last_rest = min(2 * connection.last_rest + 1, LONGEST_REST)
            return
    connection.last_rest //= 2


def exchange(connection: BridgeSocket, frame: bytes) -> Response:
    # Other OSErrors pass: a signal handler's TimeoutError is one.
    try:  # noqa: SIM105 (suppress is several times slower)
        connection.sendall(frame, socket.MSG_NOSIGNAL)
    except (BrokenPipeError, ConnectionResetError):
        pass  # a supervisor that refuses the connection closes it unread, and its reason is there to read
    try:
        watch_briefly(connection)
        response = None
        while response is None:
            # A thread that sleeps in recv is also woken, for nothing, when its request is read.
            connection.readiness.poll()
            connection.receive_more()
            response = connection.take_response()
    except ConnectionResetError:
        return CONNECTION_LOST
    return response


def call(tool_id: str, params: object, reason: str | None = None) -> object:
    frame = request_frame(tool_id, params, reason)
    # The connection is put back only after a whole exchange. So an interrupted call cannot leave its
    # answer for the next one, and a signal handler that calls a tool gets a connection of its own.
    key = str(os.getpid())
    connection = take_connection(key)
    response = exchange(connection, frame)
    if response.id != CONNECTION_REFUSAL_ID:
        vars(idle)[key] = connection
    return response.value()
