"""What steps may change, and what is locked."""

import json

import pytest

from tests.support.profiles import TESSDATA_WAIVER

pytestmark = pytest.mark.image
SITE = "/opt/podbake/venvs/app/lib/python3.11/site-packages"
FORGE = f"""
cd {SITE} && echo 'VERSION = 2' > app/__init__.py && sed -i '/app.__init__.py,/d' app-*/RECORD
echo app/__init__.py,sha256=$(openssl sha256 -binary app/__init__.py | basenc --base64url), \\
  >> app-1.0.dist-info/RECORD
"""


def findings(workshop, *commands):
    workshop.wheel("app"), workshop.wheel("other")
    steps = "".join(f"[[step]]\nrun = {json.dumps(each.strip())}\n" for each in commands)
    venv = '[venv.app]\nrequirements = ["app", "other"]\n'
    workshop.profile("app", f"format = 2\n{venv}{steps}{TESSDATA_WAIVER}")
    assert workshop.run("build", "app", "--no-check").status == 0
    return workshop.run("check", "app", "--only", "contents")


def test_a_step_may_write_settings_bytecode_and_owners(workshop):
    ordinary = f"useradd shop && ldconfig && python -Oc 'import app' && chown -R shop {SITE}"
    assert findings(workshop, ordinary, "touch /usr/bin/env && rm -r /usr/share/doc").status == 0


def test_no_step_changes_a_locked_package_quietly(workshop):
    emptied = "rm -r /usr/lib/python3.11/wsgiref && mkdir /usr/lib/python3.11/wsgiref"
    edits = (f"echo >> {SITE}/other/__init__.py", "echo >> /usr/bin/yes", "rm -r /usr/lib/apt")
    outcome = findings(workshop, FORGE, emptied, *edits, "rm /usr/share/zoneinfo/CET")
    assert outcome.status == 1 and "/usr/lib/apt/" not in outcome.out
    for expected in (
        "app-1.0.dist-info/RECORD is locked, and the step `cd ",
        "zoneinfo/CET is locked",
        "other/__init__.py differs from the RECORD of other",
        "/usr/bin/yes is locked, and the step `echo >> /usr/bin/yes` changed it",
        "/usr/lib/apt is locked, and the step `rm -r /usr/lib/apt` deleted it",
        f"wsgiref/util.py is locked, and the step `{emptied}` deleted it",
    ):
        assert expected in outcome.out
    assert "app/__init__.py differs" not in outcome.out
