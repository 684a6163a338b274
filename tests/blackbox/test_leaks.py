"""A short form of tests/bench/leaks_bench.py."""

from leaks import drive, holdings, write_echo_app

# Enough to fill the list of recent executions, and to ask for each decision that will be remembered.
WARM_UP, EXECUTIONS = 500, 1000


def test_executions_leave_no_descriptor_and_no_memory_behind(start_server, tmp_path):
    server = start_server("--app", write_echo_app(tmp_path / "shop"), "--pool-size", 1)
    drive(server, 0, WARM_UP)
    before = holdings(server)
    drive(server, WARM_UP, EXECUTIONS)
    after = holdings(server)
    # The pool's share varies a little. One lost by the rarest kind of execution would make 50.
    assert after.descriptors - before.descriptors < 35
    assert after.live_lua_bytes - before.live_lua_bytes < 150 * EXECUTIONS
    # Caches and allocators are still filling, so this catches only a large leak.
    assert after.memory_bytes - before.memory_bytes < 10_000 * EXECUTIONS
    assert [line for line in server.log if line["level"] == "error"] == []
