"""The template interpreter: it imports once, and forks a child for each execution."""

from __future__ import annotations

import ctypes
import gc
import os
import random
import sys
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# NumPy takes 128 bits from the kernel for a generator that is given no seed.
LEAST_KERNEL_SEED = 2**96


class Template:
    """Build it before importing, so that it sees which generators get no seed."""

    def __init__(self) -> None:
        self._unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self._class: Any = random.Random
        self._seed = seed = random.Random.seed
        self._bit_generators: list[Any] = []

        def watch_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (self._unseeded.add if a is None else self._unseeded.discard)(generator)
            seed(generator, a, version)

        self._class.seed = watch_seed

    def finish_imports(self) -> None:
        self._class.seed = self._seed
        if "numpy.random" not in sys.modules:
            return
        base = sys.modules["numpy.random"].BitGenerator
        for candidate in gc.get_objects():
            if issubclass(type(candidate), base):
                entropy = getattr(candidate._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy >= LEAST_KERNEL_SEED:
                    self._bit_generators.append(candidate)

    def obstacle(self) -> str | None:
        """What children would share or lose."""
        if "threading" in sys.modules and sys.modules["threading"].active_count() > 1:
            return "a module has started a thread"
        try:
            os.waitpid(-1, os.WNOHANG)
            return "a module has started a process"
        except ChildProcessError:
            pass
        with open("/proc/self/smaps") as mappings:
            if any(line.startswith("VmFlags:") and "sh" in line.split() for line in mappings):
                return "a module has mapped shared memory"
        return None

    def serve(self, requests: int, library: int) -> None:
        """Returns only in a child, inside its own sandbox."""
        serve_requests = ctypes.PyDLL(f"/proc/self/fd/{library}").template_serve
        os.close(library)
        ctypes.pythonapi.PyOS_BeforeFork()
        if serve_requests(requests) != 0:
            os._exit(0)
        # This reseeds the `random` module's own generator.
        ctypes.pythonapi.PyOS_AfterFork_Child()
        self._reseed()

    def _reseed(self) -> None:
        for generator in self._unseeded:
            generator.seed()
        for bit_generator in self._bit_generators:
            # In place, and with a new seed sequence, from which it spawns others.
            bit_generator.__init__()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
