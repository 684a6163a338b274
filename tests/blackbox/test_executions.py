"""POST /v1/executions."""


def test_a_program_runs(server):
    result = server.request("POST", "/v1/executions", {"code": "print(6 * 7)"}).json
    assert (result["status"], result["stdout"]) == ("success", "42\n"), result
    assert server.request("GET", f"/v1/executions/{result['execution_id']}").json == result
