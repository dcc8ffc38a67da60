"""Watching a container from outside."""

import re

from tests.support.pod import eventually

PYTHON = "/opt/podbake/venvs/main/bin/python"


def logged(container, pattern):
    def found():
        container.reload()
        log = container.logs().decode()
        assert container.status == "running", log
        return re.search(pattern, log)

    return eventually(found)


def stops_cleanly(container):
    container.kill("SIGTERM")
    return container.wait(timeout=60)["StatusCode"] == 0
