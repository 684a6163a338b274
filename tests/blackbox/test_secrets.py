"""Secrets with characters that get escaped or split on their way out of a tool."""

import pytest

from tooling import App, files_holding

CORE = "c41f09e7b2d85a36"
SECRETS = [f'a"b\\c/{CORE} +=', f"-----BEGIN KEY-----\n{CORE}/{CORE}\n-----END KEY-----"]

LUA = """
    return { slip = { run = function(ctx)
      local settings = { key = ctx.secret("key") }
      ctx.log(settings)
      print(settings.key)
      return { json.encode(settings), "/?key=" .. ctx.http.escape(settings.key) }
    end } }
"""

PYTHON = """
    import json, urllib.parse

    def slip(ctx):
        settings = {"key": ctx.secret("key")}
        print(settings)
        print(settings["key"])
        return [json.dumps(settings), urllib.parse.urlencode(settings), urllib.parse.quote(settings["key"])]

    def fail(ctx):
        return {}[ctx.secret("key")]
"""


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_scrubbed_however_it_is_spelt(airlock, secret):
    tools = [{"kind": "lua", "ref": "tools/one.lua"}, {"kind": "python", "ref": "tools/two.py"}]
    files = {"tools/one.lua": LUA, "tools/two.py": PYTHON}
    app = App(airlock, tools, files, {"THE_KEY": secret}, secrets={"key": {"env": "THE_KEY"}})
    one, two, failure = app.answer("answer(tools.one.slip(), tools.two.slip(), failure_of('two.fail'))")
    for text in (*one, *two, failure["message"]):
        assert "[secret:key]" in text and CORE not in text
    assert files_holding(CORE, airlock.state) == []
