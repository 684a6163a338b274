"""docs/tutorial.md, run as written by an ordinary user."""

import re

from harness import REPOSITORY
from ordinary import install_for_user

MARK = "@@ next command @@"


def steps_of(markdown):
    """Each command, with its here-document, and the output that the page shows for it."""
    blocks = "".join(re.findall(r"^```console\n(.*?)^```", markdown, re.S | re.M))
    for step in re.split(r"^\$ ", blocks, flags=re.M)[1:]:
        end = step.index("\nEND\n") + len("\nEND\n") if "<<'END'" in step else step.index("\n") + 1
        yield step[:end], step[end:]


def test_each_command_prints_what_the_page_shows(public_directory):
    user = install_for_user(public_directory)
    steps = list(steps_of((REPOSITORY / "docs/tutorial.md").read_text()))
    assert {"init", "run", "explain", "check", "test"} <= {command.split()[1] for command, _ in steps}

    done = user.shell("exec 2>&1\n" + f"echo {MARK}\n".join(command for command, _ in steps))
    outputs = done.stdout.split(MARK + "\n")
    for (command, shown), output in zip(steps, outputs, strict=True):
        pattern = re.escape(shown).replace(re.escape("...\n"), ".*").replace(re.escape("..."), ".*")
        assert re.fullmatch(pattern, output, re.S), f"$ {command}{output}"
