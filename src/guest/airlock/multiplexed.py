"""Awaitable calls, on one connection per event loop and many calls at a time.

The loop's own callbacks drive the socket. A task would show in the program's `asyncio.all_tasks()`,
and a transport would have to be closed before the loop is.
"""

from __future__ import annotations

import asyncio
import socket
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from airlock.wire import CONNECTION_LOST, CONNECTION_REFUSAL_ID, Response, connect, request_frame


class Connection:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.is_open = True
        self._loop = loop
        self._socket = connect()
        self._socket.setblocking(False)
        self._queued: deque[tuple[bytes, asyncio.Future[Response]]] = deque()
        self._unsent = memoryview(b"")
        self._waits_to_write = False
        self._last_id = 0
        self._in_flight: dict[int, asyncio.Future[Response]] = {}
        loop.add_reader(self._socket.fileno(), self.poll)

    def poll(self) -> None:
        """Takes in what has arrived, which may be the end of the connection."""
        self._advance(self._read)

    def submit(self, frame: bytes) -> asyncio.Future[Response]:
        answer: asyncio.Future[Response] = self._loop.create_future()
        self._queued.append((frame, answer))
        if not self._waits_to_write:
            self._advance(self._write)
        return answer

    def _advance(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BaseException:
            # A signal handler can raise anywhere, and then the place in the stream is unknown.
            self._close(CONNECTION_LOST)
            raise

    def _read(self) -> None:
        try:
            while self.is_open:
                self._socket.receive_more()
                while (response := self._socket.take_response()) is not None:
                    self._deliver(response)
        except BlockingIOError:
            pass
        except ConnectionError:
            self._close(CONNECTION_LOST)

    def _deliver(self, response: Response) -> None:
        if response.id == CONNECTION_REFUSAL_ID:
            self._close(response)
        else:
            settle(self._in_flight.pop(response.id), response)

    def _write(self) -> None:
        try:
            with suppress(BlockingIOError):
                while self._unsent or self._start_next_request():
                    self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
        except ConnectionError:
            self._read()  # the supervisor may have said why it closed
            self._close(CONNECTION_LOST)
        else:
            self._wait_to_write(bool(self._unsent))

    def _start_next_request(self) -> bool:
        while self._queued:
            frame, answer = self._queued.popleft()
            if not answer.cancelled():
                self._last_id += 1
                self._in_flight[self._last_id] = answer
                self._unsent = memoryview(frame)
                return True
        return False

    def _wait_to_write(self, waits: bool) -> None:
        if waits and not self._waits_to_write:
            self._loop.add_writer(self._socket.fileno(), self._advance, self._write)
        elif self._waits_to_write and not waits:
            self._loop.remove_writer(self._socket.fileno())
        self._waits_to_write = waits

    def _close(self, response: Response) -> None:
        """Answers every open call with `response`."""
        if not self.is_open:
            return
        self.is_open = False
        self._wait_to_write(False)
        self._loop.remove_reader(self._socket.fileno())
        self._socket.discard()
        for answer in (*self._in_flight.values(), *(answer for _, answer in self._queued)):
            settle(answer, response)


def settle(answer: asyncio.Future[Response], response: Response) -> None:
    if not answer.done():  # its caller may have been cancelled
        answer.set_result(response)


# By the id of the loop. A loop keeps its connection alive through the reader, until it is closed.
connections: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()


def current_connection() -> Connection:
    loop = asyncio.get_running_loop()
    connection = connections.get(id(loop))
    if connection is not None:
        connection.poll()  # the supervisor may have been restarted since the loop last looked
    if connection is None or not connection.is_open:
        connection = connections[id(loop)] = Connection(loop)
    return connection


async def call(tool_id: str, params: object, reason: str | None = None) -> object:
    frame = request_frame(tool_id, params, reason)
    response = await current_connection().submit(frame)
    return response.value()
