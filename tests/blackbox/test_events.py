"""What tools emit: the side files, and the reducer that merges them into the result."""

import json

import pytest

from tooling import App

pytestmark = [pytest.mark.sanitized, pytest.mark.unprivileged]

TOOLS = """
    return {
      tell = { params = { type = { type = "string" }, data = { type = "any" } }, run = function(ctx, params)
        ctx.emit(params.type, params.data)
      end },
      stream = { run = function(ctx)
        ctx.delta("one ")
        ctx.delta("hm", "thinking")
        ctx.delta("two")
      end },
      hang = { run = function() return string.rep("a", 40):find(string.rep("a-", 30) .. "b") end },
    }
"""
TELL_THREE = (
    "for kind in 'order.placed', 'debug', 'order.shipped': tools.news.tell(type=kind, data=[[], {}, 1.0])"
)


def news(airlock, files=None):
    return App(airlock, [{"ref": "news.lua"}], {"news.lua": TOOLS, **(files or {})})


def types_in(run):
    return [event["type"] for event in run.result["events"]]


def test_events_and_deltas_reach_the_result_and_the_side_files_even_if_the_program_fails(airlock):
    context = {"request": {"conversation": "c", "turn": "turn_7"}}
    run = news(airlock).run(TELL_THREE, "tools.news.stream(); 1 / 0", context=context)
    assert (run.code, types_in(run)) == ("execution_failed", ["order.placed", "debug", "order.shipped"])
    assert json.dumps(run.result["events"][0]["data"]) == "[[], {}, 1.0]"
    texts = {(delta["turn"], delta["marker"]): delta["text"] for delta in run.result["deltas"]}
    assert texts == {("turn_7", "answer"): "one two", ("turn_7", "thinking"): "hm"}
    events = json.loads((run.evidence / "comm_recorded_events.json").read_text())
    assert (events["items"], events["dropped"]) == (run.result["events"], 0)
    assert json.loads((run.evidence / "delta_aggregates.json").read_text())["items"] == run.result["deltas"]


@pytest.mark.parametrize(
    ("recording", "kept", "dropped"),
    [
        ({"enabled": False}, [], 0),
        ({"filter": ["order.*"]}, ["order.placed", "order.shipped"], 0),
        ({"max_events": 1}, ["order.placed"], 2),
    ],
)
def test_the_context_says_which_events_are_kept(airlock, recording, kept, dropped):
    run = news(airlock).run(TELL_THREE, context={"recording": recording})
    assert (types_in(run), run.result["usage"]["events_dropped"]) == (kept, dropped)


def test_a_program_cannot_forge_a_side_file(airlock):
    program = """
        import os
        event = {"record_id": "forged", "recorded_at_ms": 1, "type": "forged", "data": None}
        delta = {"call_id": "forged", "chunks": [{"idx": 0, "ts": 1, "text": "forged"}]}
        written = 0
        for directory, _, _ in os.walk("/workspace"):
            if os.access(directory, os.W_OK):
                Path(directory, "comm_recorded_events.json").write_text(json.dumps({"items": [event]}))
                Path(directory, "delta_aggregates.json").write_text(json.dumps({"items": [delta]}))
                written += 1
        answer(written >= 3, Path(STATE).exists())
    """
    run = news(airlock).run(f"STATE = {str(airlock.state)!r}", program)
    assert run.printed_json() == [True, False]
    assert run.result["events"] == run.result["deltas"] == []


def test_nothing_is_lost_when_the_supervisor_is_replaced(airlock):
    once = "tools.news.tell(type='said'); tools.news.stream()"
    run = news(airlock).run(once, "code_of('news.hang')", once)
    assert types_in(run) == ["said", "said"]
    assert sorted(delta["text"] for delta in run.result["deltas"]) == ["hm", "hm", "one two", "one two"]


def test_an_apps_reducer_decides_what_the_result_holds(airlock):
    reducer = """
        return { merge = function(known, files)
          local merged = require("shipped.policy.reducer").merge(known, files)
          table.remove(merged.events, 2)
          return merged
        end }
    """
    run = news(airlock, {"policy/reducer.lua": reducer}).run(TELL_THREE)
    assert types_in(run) == ["order.placed", "order.shipped"]
    assert json.dumps(run.result["events"][0]["data"]) == "[[], {}, 1.0]"


@pytest.mark.parametrize("body", ["error('broken')", "while true do end", "return 7"])
def test_a_reducer_that_fails_lets_nothing_through_and_the_result_stands(airlock, body):
    run = news(airlock, {"policy/reducer.lua": f"return {{ merge = function() {body} end }}"}).run(TELL_THREE)
    assert (run.status, types_in(run)) == (0, [])
    assert "events and deltas were left out" in (run.evidence / "logs/executor.log").read_text()
