"""Blocking calls, on one connection per thread and one call at a time."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress

from airlock.wire import (
    CONNECTION_LOST,
    CONNECTION_REFUSAL_ID,
    BridgeSocket,
    Response,
    connect,
    request_frame,
)

# Maps a process id to the thread's idle connection, so a forked child never finds its parent's.
idle = threading.local()


def is_alive(connection: BridgeSocket) -> bool:
    """An idle connection has nothing to read, unless the supervisor has gone."""
    try:
        connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def take_connection(key: str) -> BridgeSocket:
    connection: BridgeSocket | None = vars(idle).pop(key, None)
    return connection if connection is not None and is_alive(connection) else connect()


def exchange(connection: BridgeSocket, frame: bytes) -> Response:
    # A supervisor that refuses the connection closes it unread, and its reason is still there to read.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.sendall(frame, socket.MSG_NOSIGNAL)
    # Other OSErrors pass: a signal handler's TimeoutError is one.
    with suppress(ConnectionResetError):
        while (response := connection.take_response()) is None:
            connection.receive_more()
        return response
    return CONNECTION_LOST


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
