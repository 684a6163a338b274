"""The calling styles that a program sees. A client is imported only when a call is made."""

from __future__ import annotations

from airlock.errors import ToolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine, Mapping
    from typing import TypeVar

    Params = Mapping[str, object]
    Name = TypeVar("Name", bound="ToolName")


class HiddenFrames:
    """Makes a ToolError's traceback end at the caller, also where the program prints it itself."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, ToolError):
            error.with_traceback(None)


def tool_call(tool_id: str, params: Params | None = None, *, reason: str | None = None) -> object:
    """Calls a tool and waits for its value. Raises ToolError."""
    import airlock.blocking

    with HiddenFrames():
        return airlock.blocking.call(tool_id, params, reason)


async def await_tool(tool_id: str, params: object, reason: str | None = None) -> object:
    from airlock.multiplexed import call

    with HiddenFrames():
        return await call(tool_id, params, reason)


def merge_params(params: Params | None, keywords: Params) -> Params:
    return keywords if params is None else {**params, **keywords}


class ToolName:
    """A tool's id, or the start of one, which each attribute extends. Only the supervisor resolves it."""

    def __init__(self, tool_id: str) -> None:
        self._tool_id = tool_id

    def __getattr__(self: Name, name: str) -> Name:
        # pickle, copy and inspect probe for such names, and must not find tools.
        if name.startswith("_"):
            raise AttributeError(name)
        return type(self)(f"{self._tool_id}.{name}" if self._tool_id else name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._tool_id!r}>"


class BlockingTool(ToolName):
    def __call__(self, params: Params | None = None, /, **keywords: object) -> object:
        with HiddenFrames():
            return tool_call(self._tool_id, merge_params(params, keywords))


class AwaitableTool(ToolName):
    def __call__(self, params: Params | None = None, /, **keywords: object) -> Coroutine[None, None, object]:
        coroutine = await_tool(self._tool_id, merge_params(params, keywords))
        coroutine.__qualname__ = self._tool_id  # names the tool in "was never awaited"
        return coroutine


def parse_params(text: str) -> object:
    import json

    try:
        return json.loads(text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        raise ToolError("bad_request", f"params is not valid JSON: {error}") from None


class AgentIoTools:
    """KDCube's wrapper around a call."""

    async def tool_call(
        self,
        fn: object = None,
        params: Params | str | None = None,
        call_reason: str | None = None,
        tool_id: str | None = None,
    ) -> object:
        with HiddenFrames():
            if not tool_id:
                if not isinstance(fn, ToolName):
                    raise ToolError("bad_request", "name the tool with fn=alias.name or tool_id='alias.name'")
                tool_id = fn._tool_id
            parsed = parse_params(params) if isinstance(params, str) else params
            return await await_tool(tool_id, parsed, call_reason)


TOOL_GLOBALS: dict[str, object] = {
    "tool_call": tool_call,
    "tools": BlockingTool(""),
    "agent_io_tools": AgentIoTools(),
    "ToolError": ToolError,
}
