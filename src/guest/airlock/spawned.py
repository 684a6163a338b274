"""Run by multiprocessing, as `__mp_main__`, to load the program in a spawn or forkserver child."""

from airlock.program import Program as _Program

_Program(globals()).run()
