"""How a tool call fails."""

from __future__ import annotations


class ToolError(RuntimeError):
    """A tool call was refused, or failed. `code` is stable; `message` is for people."""

    __module__ = "airlock"

    def __init__(self, code: str, message: str = "", details: dict[str, object] | None = None) -> None:
        # Unpickling calls the class with `args`, and then restores the attributes.
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.details = {} if details is None else details

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else str(self.code)
