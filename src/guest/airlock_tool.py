"""usage: airlock-tool ID [JSON]

Calls the tool ID and prints its value as JSON. JSON is an object of parameters; "-" reads it from
standard input. Bytes are written {"$bytes": "BASE64"}. A refusal is printed on standard error as
"code: message", with exit status 1.
"""

from __future__ import annotations

import json
import os
import sys

# In a session, PYTHONPATH is the user's to change.
sys.path.insert(0, os.path.join(os.path.dirname(os.path.dirname(__file__)), "python"))

from airlock.blocking import call
from airlock.errors import ToolError
from airlock.values import decode, encode

EXIT_REFUSED = 1
EXIT_USAGE = 2


def read_params(argument: str) -> object:
    text = sys.stdin.buffer.read() if argument == "-" else os.fsencode(argument)
    try:
        return decode(text.decode(json.detect_encoding(text)).encode())
    except (ValueError, RecursionError) as error:
        raise ToolError("bad_request", f"the parameters are not valid JSON: {error}") from None


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if len(arguments) not in (1, 2):
        print(__doc__, end="", file=sys.stderr)
        return EXIT_USAGE

    try:
        value = call(arguments[0], read_params(arguments[1]) if len(arguments) == 2 else None)
    except ToolError as error:
        print(f"airlock-tool: {error}", file=sys.stderr)
        return EXIT_REFUSED
    sys.stdout.buffer.write(encode(value) + b"\n")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
