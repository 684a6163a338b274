"""File operations and snapshots. Run as a program, it does the same inside a session.

It is started thousands of times, so it does without `shutil` and `ast`, whose import would double its cost.
"""

import errno
import hashlib
import os
import stat
import sys


def snapshot(root):
    """{path: (kind, mode, content)}, where the content is a hash or a link's target."""
    found = {}

    def visit(directory, prefix):
        for name in os.listdir(directory):
            path = directory + b"/" + name
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                found[prefix + name] = ("directory", stat.S_IMODE(mode), None)
                visit(path, prefix + name + b"/")
            elif stat.S_ISLNK(mode):
                found[prefix + name] = ("symlink", 0, os.readlink(path))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[prefix + name] = ("file", stat.S_IMODE(mode), hashlib.md5(file.read()).hexdigest())
            else:
                found[prefix + name] = ("other", 0, None)

    visit(os.fsencode(root), b"")
    return found


def remove(path):
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def write(path, data, offset=0, truncates=True):
    """Keeps the modification time, so that nothing but the bytes gives an edit away."""
    before = os.stat(path) if os.path.exists(path) else None
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if truncates else 0), 0o644)
    os.pwrite(descriptor, data, offset)
    os.close(descriptor)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename(path, new_path):
    """Without root an overlay cannot rename a directory of the workspace, but can move its entries."""
    try:
        os.rename(path, new_path)
    except OSError as error:
        if error.errno != errno.EXDEV or os.environ.get("HAS_DIRECTORY_RENAME"):
            raise
        os.mkdir(new_path)
        os.chmod(new_path, stat.S_IMODE(os.stat(path).st_mode))
        for name in os.listdir(path):
            rename(path + b"/" + name, new_path + b"/" + name)
        os.rmdir(path)


def perform(root, operation):
    name, path, *rest = operation
    root = os.fsencode(root) + b"/"
    actions = {
        "write": write,
        "remove": remove,
        "mkdir": lambda path: os.mkdir(path, 0o755),
        "chmod": os.chmod,
        "touch": os.utime,
        "symlink": lambda path, target: os.symlink(target, path),
        "link": lambda path, other: os.link(root + other, path),
        "rename": lambda path, other: rename(path, root + other),
    }
    actions[name](root + path, *rest)


if __name__ == "__main__":
    for step in eval(sys.stdin.read()):
        perform(sys.argv[1], step)
    print(ascii(snapshot(sys.argv[1])))
