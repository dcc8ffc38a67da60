"""Runs a command, then writes the CPU and the peak memory of all its descendants to a file.

A process of its own for two reasons: a child inherits its parent's peak memory, and
bubblewrap's children are counted only by the process that adopts them.
"""

import contextlib
import ctypes
import os
import resource
import sys

PR_SET_CHILD_SUBREAPER = 36


def main(report: str, *command: str) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    started = os.times().elapsed
    _, status = os.waitpid(os.posix_spawnp(command[0], command, os.environ), 0)
    wall = os.times().elapsed - started
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    with open(report, "w") as stream:
        print(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * 1024, file=stream)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
