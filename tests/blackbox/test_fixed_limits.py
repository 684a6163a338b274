"""The fixed limits of docs/limits.md: at each one the job runs, and just beyond it the refusal names it."""

import json

import pytest

from executing import write_app

MIB = 2**20


def padded(text, size):
    return text + "\n#" + "x" * (size - len(text) - 2)


def program(airlock, size):
    return [airlock.write("big.py", padded("pass", size))]


def descriptor(airlock, size):
    return ["--app", airlock.app({"app.yaml": padded("config: {}", size)}), "--", "true"]


def context(airlock, size):
    return ["--context", airlock.write("context.json", "{}".ljust(size)), "--", "true"]


def context_depth(airlock, levels):
    text = '{"accounting":' + '{"a":' * (levels - 2) + "{}" + "}" * (levels - 1)
    return ["--context", airlock.write("context.json", text), "--", "true"]


def descriptor_depth(airlock, levels):
    text = "config:\n  settings:\n    a: " + "[" * (levels - 3) + "]" * (levels - 3)
    return ["--app", airlock.app({"app.yaml": text}), "--", "true"]


def lua_file(airlock, size):
    tool = {"kind": "lua", "alias": "t", "ref": "t.lua"}
    files = {"t.lua": "return { a = { run = function() end } } --".ljust(size, "x")}
    return ["--app", write_app(airlock.directory / f"app-{size}", [tool], files), airlock.program("pass")]


def secret_file(airlock, size):
    secrets = {"key": {"file": str(airlock.write("secret", "s" * size))}}
    return ["--app", write_app(airlock.directory / f"app-{size}", secrets=secrets), "--", "true"]


def input_depth(airlock, levels):
    (airlock.directory / f"in-{levels}" / ("d/" * levels)).mkdir(parents=True)
    return ["--in", f"in-{levels}", "--", "true"]


def declared_files(airlock, count):
    code = f"for n in range({count}): Path(FILES_DIR, f'{{n}}.txt').write_text('a')"
    return [*(f"--expect={n}.txt" for n in range(count)), airlock.program(code)]


@pytest.mark.parametrize(
    ("arguments", "most", "named"),
    [
        (program, 16 * MIB, "16 MiB"),
        (descriptor, MIB, "1 MiB"),
        (context, MIB, "1 MiB"),
        (context_depth, 32, "32"),
        (descriptor_depth, 32, "32"),
        (lua_file, 4 * MIB, "4 MiB"),
        (secret_file, 64 * 1024, "64 KiB"),
        (input_depth, 128, "128"),
        (declared_files, 256, "256"),
    ],
)
def test_a_limit_is_where_the_manual_says(airlock, arguments, most, named):
    def error_at(amount):
        done = airlock.cli("run", "--json", "--out", airlock.out, *arguments(airlock, amount))
        return json.loads(done.stdout)["error"]

    assert error_at(most) is None
    refusal = error_at(most + 1)
    assert refusal and named in refusal["message"]
    assert not refusal["details"]["started"]
