"""A worker that does what each page's options say, to test the pool with."""

import os
import subprocess
import sys
import time
import zlib
from pathlib import Path


def _wait_for(path, job=None):
    while not Path(path).exists() and not (job and job.cancelled.is_set()):
        time.sleep(0.005)


class Scripted:
    def __init__(self, config):
        self.info = {"version": "1"}
        self.config = config
        if "loads" in config:
            with open(config["loads"], "a") as record:
                record.write(f"{os.getpid()}\n")
            if len(Path(config["loads"]).read_text().split()) > config.get("most_loads", 99):
                raise MemoryError("no room for another")
        if "load_after" in config:
            _wait_for(config["load_after"])
        if config.get("die_loading"):
            print("the driver is too old", file=sys.stderr)
            os._exit(3)

    def read(self, job):
        options = job.options
        if self.config.get("cannot_infer") or options.get("raise"):
            raise RuntimeError("operator nms does not exist")
        if options.get("noise"):
            for descriptor in (1, 2):
                os.write(descriptor, b"\xff{noise}\n" * 30_000)
        if "helper" in options:
            helper = subprocess.Popen(["sleep", "600"], close_fds=False)
            Path(options["helper"]).write_text(str(helper.pid))
        if "began" in options:
            Path(options["began"], str(os.getpid())).touch()
        if "after" in options:
            _wait_for(options["after"], job if options.get("stoppable") else None)
        if options.get("crash"):
            os.abort()
        return {
            "pid": os.getpid(),
            "seen": [job.mode, job.width, job.height, zlib.crc32(job.pixels)],
            "echo": options.get("echo"),
            "environment": {name: os.environ.get(name) for name in options.get("names", ())},
        }


load = Scripted
