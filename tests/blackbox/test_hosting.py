"""Hosting declared files in a directory and in S3, and taking them back in as inputs."""

import pytest

from peers import S3, free_ports, seaweedfs
from tooling import App, files_holding

AWKWARD_NAME = "sub/a b+c:é%.txt"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("weed")) as store:
        yield store


def app_on_s3(airlock, endpoint, secret_key=S3.SECRET_KEY):
    settings = {"endpoint": endpoint, "bucket": S3.BUCKET, "prefix": "runs/"}
    return App(
        airlock,
        [],
        env={"S3_ID": S3.ACCESS_KEY, "S3_KEY": secret_key},
        secrets={"id": {"env": "S3_ID"}, "key": {"env": "S3_KEY"}},
        hosting={"s3": settings | {"access_key": "id", "secret_key": "key"}},
    )


@pytest.fixture(params=["directory", "s3"])
def app(request, airlock):
    """Its `stored` reads a hosted file without Airlock."""
    if request.param == "s3":
        store = request.getfixturevalue("s3")
        hosted = app_on_s3(airlock, store.endpoint)
        hosted.stored = lambda key: store.request(f"/runs/{key}")
    else:
        hosted = App(airlock, [], hosting={"directory": "hosted"})
        folder = hosted.directory / "hosted"
        hosted.stored = lambda key: (folder / key).read_bytes() if (folder / key).exists() else None
    return hosted


def make(app, name, content, *options):
    program = (
        f"path = Path(FILES_DIR, {name!r}); path.parent.mkdir(exist_ok=True); path.write_bytes({content})"
    )
    return app.run(program, options=options or ["--expect", name])


def test_a_declared_file_is_hosted_and_announced(app):
    run = make(app, AWKWARD_NAME, b"hello")
    (artifact,), (event,) = run.result["artifacts"], run.result["events"]
    assert (run.status, artifact["delivered"]) == (0, True), run
    assert app.stored(artifact["ref"].removeprefix("hosted:")) == b"hello"
    assert (event["type"], event["data"]) == ("chat.files", {"files": [artifact]})


def test_an_internal_file_is_not_hosted(app):
    run = make(app, "a.txt", b"hello", "--expect", '{"filepath": "a.txt", "visibility": "internal"}')
    assert (run.status, run.result["events"]) == (0, [])
    assert app.stored(f"{run.result['execution_id']}/a.txt") is None


def test_a_hosted_file_is_an_input_once_it_is_pulled(app):
    reference = make(app, AWKWARD_NAME, b"hello").result["artifacts"][0]["ref"]
    program = """
        (name,) = tools.hosted.list()
        answer(Path(name).exists(), Path(tools.hosted.pull(name=name)).read_text(), Path(name).exists())
    """
    assert app.answer(program, options=["--in", reference]) == [False, "hello", True]


def test_only_what_the_caller_gave_can_be_pulled(app):
    key = make(app, "a.txt", b"hello").result["artifacts"][0]["ref"].removeprefix("hosted:")
    program = f"answer(*(code_of('hosted.pull', name=name) for name in ['a.txt', {key!r}, 'gone.txt']))"
    assert app.answer(program, options=["--in", "hosted:nowhere/gone.txt"]) == ["tool_error"] * 3
    assert app.run("pass", options=["--in", "hosted:../app.yaml"]).status == 125


def test_a_reference_counts_against_the_quota_only_once_pulled(airlock, app):
    reference = make(app, "big.bin", "bytes(3 << 20)").result["artifacts"][0]["ref"]
    options = ["--in", reference, *airlock.limits(max_workspace_bytes="4m")]
    fill, pull = "Path('own').write_bytes(bytes(3 << 20))", "tools.hosted.pull(name='big.bin')"
    assert app.run(fill, options=options).status == 0
    assert app.run(pull, options=options).status == 0
    assert app.run(pull, fill, options=options).code == "workspace_size_limit"
    assert app.run(fill, pull, options=options).code == "workspace_size_limit"


def assert_kept_undelivered(run, cause):
    (artifact,), (event,) = run.result["artifacts"], run.result["events"]
    assert (run.status, run.lane, run.code) == (123, "output", "delivery_failed.file_hosting"), run
    assert (artifact["delivered"], event["type"]) == (False, "delivery_failed.file_hosting")
    assert cause in event["data"]["message"]
    assert (run.evidence / "artifacts" / artifact["path"]).read_bytes() == b"hello"


def test_a_directory_that_cannot_be_used_fails_its_own_stage(airlock):
    app = App(airlock, [], {"taken": "a file"}, hosting={"directory": "taken"})
    assert_kept_undelivered(make(app, "a.txt", b"hello"), "not a directory")


def test_a_wrong_s3_key_fails_its_own_stage_and_is_not_shown(airlock, s3):
    run = make(app_on_s3(airlock, s3.endpoint, "the-wrong-secret-key"), "a.txt", b"hello")
    assert_kept_undelivered(run, "403 SignatureDoesNotMatch")
    assert files_holding("the-wrong-secret-key", airlock.state) == []


def test_an_s3_store_that_is_down_fails_its_own_stage(airlock):
    app = app_on_s3(airlock, f"http://127.0.0.1:{free_ports(1)[0]}")
    assert_kept_undelivered(make(app, "a.txt", b"hello"), "connect")
