"""Writes a state directory and its workspaces, for test_stored_state.py to open with every later build.

    sudo python3 -B tests/blackbox/stored_state.py    # writes stored/VERSION.tar.xz; honours AIRLOCK_BINARY

The archive holds an ext4 image, because ledgers and journals record inode numbers and change times, and
overlayfs records file handles. No copy of the files would keep those.
"""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mounts
from committing import commit, fill, try_commit
from executing import evidence_of, execute, write_app
from harness import BINARY, wait_until
from observer import family_of
from serving import Server

ARCHIVES = Path(__file__).parent / "stored"
# Records hold absolute paths, so every image is mounted here, in a private mount namespace.
TOP = Path("/var/tmp/airlock-stored-state")
STATE, APP = TOP / "state", TOP / "shop"
IMAGE = "disk.img"

SHOP = """
    local function done() return "done" end
    return {
      browse = { params = { note = { type = "string" } }, run = done },
      buy = { cost = 1.5, run = done },
      restock = { grants = { "stock:write" }, run = done },
      mail = { account = { provider = "post", claims = { "send" } }, run = done },
    }
"""
ANN = {"request": {"tenant": "north", "user": "ann"}, "accounting": {"centre": 7}}
BOB = {"request": {"user": "bob"}}
FIRST_ORDER = {
    "id": "order-1",
    "context": ANN,
    "expect": ["receipt.txt"],
    "code": """
        tools.shop.buy(), tools.shop.buy(), tools.shop.restock()
        tools.kv.set(key="basket", value={"items": ["thé", 2.5, None]})
        Path(FILES_DIR, "receipt.txt").write_text("2 thés")
        print("ordered")
    """,
}
SECOND_ORDER = {
    "id": "order-2",
    "context": BOB,
    "code": "tools.shop.browse(note='naïve'); tools.shop.restock()",
}


@contextlib.contextmanager
def mounted(image: Path) -> Iterator[None]:
    TOP.mkdir(exist_ok=True)  # It stays, since removing it would unmount it in other namespaces too.
    subprocess.run(["mount", "-o", "loop", image, TOP], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", TOP], check=True)


def cli(*words: object, state: Path = STATE) -> Any:
    return json.loads(subprocess.check_output([BINARY, *map(str, words), "--state", state, "--json"]))


def write_executions(server: Server) -> dict[str, Any]:
    """One succeeds and one is refused. At least the first has its audit in the database."""
    for_ann = ["grant", "add", "--app", APP, "--tenant", "north", "--user", "ann"]
    cli(*for_ann, "stock:write")
    cli(*for_ann, "--account", "post", "send")
    first = execute(server, **FIRST_ORDER)
    evidence_of(first)
    wait_until(
        lambda: [row for row in cli("audit", "executions") if row["status"] == first["status"]],
        "it is audited",
    )
    second = execute(server, **SECOND_ORDER)
    evidence_of(second)
    return {"order-1": first, "order-2": second}


def write_retained_upper(server: Server) -> str:
    """It was committed in part. Then both the session and someone else went on working."""
    names = "same edited deleted committed both script gone/a gone/deep/b replaced/old renamed/a"
    workspace = fill(server.workspaces / "retained", dict.fromkeys(names.split(), "old\n"))
    session = server.session(workspace, persist={"enabled": True, "retain_seconds": 86400})
    session.output("echo first | tee committed edited pending; echo session >both")
    commit(session, paths=["committed", "edited"])
    session.output(
        "echo second >edited; rm -r deleted gone replaced; mkdir replaced; echo new >replaced/new;"
        "mv renamed moved; chmod +x script; ln -s same link; echo new >'thé vert'"
    )
    session.delete()
    fill(workspace, {"committed": "theirs\n", "both": "theirs\n"})
    return session.id


def write_unfinished_commit() -> str:
    """Kills a server between two renames of a commit. The session was live, so its record has no end."""
    with tempfile.NamedTemporaryFile("r") as trace:
        strace = ["strace", "-fo", trace.name, "--trace=renameat2", "--inject=renameat2:signal=STOP:when=3"]
        server = Server(TOP, wrapper=strace)
        try:
            workspace = fill(
                server.workspaces / "unfinished", dict.fromkeys(["a", "b", "gone/c", "y", "z"], "old\n")
            )
            session = server.session(workspace, persist={"enabled": True})
            session.output("rm -r gone; mkdir made; echo new | tee a b made/d y z")

            def ask() -> None:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    try_commit(session)

            threading.Thread(target=ask).start()
            stopped = re.compile(r"^(\d+) +renameat2.*^\1 +--- stopped by SIGSTOP", re.MULTILINE | re.DOTALL)
            wait_until(lambda: stopped.search(Path(trace.name).read_text()), "the commit is under way")
        finally:
            # Not strace: it ends once all the others have.
            for process in family_of(server.pid)[1:]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            server.process.wait()
    return session.id


def write_audit_inbox() -> None:
    """A server takes the inbox in now and then, but a single run never does."""
    fill(TOP, {"context.json": json.dumps({"request": {"user": "cy"}}), "browse.py": "tools.shop.browse()"})
    cli("run", "--app", APP, "--context", TOP / "context.json", "--out", TOP, TOP / "browse.py")


def read_store() -> dict[str, Any]:
    """From a copy, since a query takes the inbox in."""
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["cp", "-a", STATE / "store", name], check=True)
        queries = {"grants": ["grant", "list"], "calls": ["audit"], "executions": ["audit", "executions"]}
        return {key: cli(*words, state=Path(name)) for key, words in queries.items()}


def write_state() -> None:
    """`written.json` has the ids, and what the build that wrote the state answered."""
    tools = [{"ref": "tools/shop.lua"}, {"ref": "shipped.kv"}]
    write_app(APP, tools, {"tools/shop.lua": SHOP})
    descriptor = json.loads((APP / "app.yaml").read_text())
    descriptor["config"]["agents"]["main"]["budget"] = {"per_user_daily": {"max_cost": 5}}
    (APP / "app.yaml").write_text(json.dumps(descriptor))
    server = Server(TOP, "--app", APP)
    try:
        written = {"results": write_executions(server), "retained": write_retained_upper(server)}
    finally:
        assert server.stop() == 0
    written["unfinished"] = write_unfinished_commit()
    write_audit_inbox()
    written |= read_store()
    (TOP / "written.json").write_text(json.dumps(written, indent=1))
    server.log_path.unlink()


def write_image(image: Path) -> None:
    # Large and sparse, so that the disk does not look nearly full.
    features = "^has_journal,^resize_inode,sparse_super2"
    words = ["mke2fs", "-qt", "ext4", "-N", "4096", "-O", features, "-E", "num_backup_sb=0", image, "16g"]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    with mounted(image):
        write_state()


def main() -> None:
    version = subprocess.check_output([BINARY, "--version"], text=True).split()[1]
    archive = ARCHIVES / f"{version}.tar.xz"
    if archive.exists():
        raise SystemExit(f"{archive} exists, and what a release wrote is never replaced")
    mounts.enter_private_namespace()
    os.umask(0o022)
    # Nothing of this machine's environment may end up in the evidence.
    os.environ.clear()
    os.environ["PATH"] = "/usr/sbin:/usr/bin:/sbin:/bin"
    with tempfile.TemporaryDirectory() as name:
        write_image(Path(name, IMAGE))
        subprocess.run(["tar", "--sparse", "-cJf", archive, "-C", name, IMAGE], check=True)
    print(archive)


if __name__ == "__main__":
    main()
