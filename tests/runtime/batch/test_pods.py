import json
import re

import pytest

from tests.support.batch import finish, wait_for, write_corpus, write_scan
from tests.support.pod import pod_process
from tests.support.scans import with_a_damaged_page, xfa_form_of_two_pages

pytestmark = pytest.mark.slow


def test_two_pods_share_the_pages_and_one_dies(batch, tmp_path):
    corpus = write_corpus(batch.source, [45, 30])
    write_scan(batch.source / "scan.tif", ["court order", "paper money"])
    (batch.source / "empty.pdf").touch()
    env = {"PODBAKE_API_TOKEN": "a-token-for-this-test", "PODBAKE_TESSERACT_INSTANCES": 1}
    for name in "ab":
        (tmp_path / name).mkdir()
    with pod_process(tmp_path / "a", env) as first, pod_process(tmp_path / "b", env) as second:
        pods = ("--pods", first.client.url, second.client.url)
        refused = batch.run(*pods)
        assert refused.returncode == 2 and "refused the token" in refused.stderr, refused

        batch.env["PODBAKE_API_TOKEN"] = env["PODBAKE_API_TOKEN"]
        batch.hold_after(40, "podbake.cli")  # here the driver opens the pages
        driver = batch.start(*pods)
        holding = "SELECT 1 FROM work_items WHERE status = 'running' AND worker_id = 'worker_01'"
        wait_for(lambda: batch.query(holding) or batch.is_held() or driver.poll() is not None)
        second.process.kill()
        batch.release()
        result = finish(driver)

    assert batch.pages() == corpus | {"scan": ["court order", "paper money"]}
    summary = batch.summary()
    assert [failure["file"] for failure in summary["failures"]] == ["empty.pdf"]
    assert f"worker_01 was lost: {second.client.url} did not answer" in result.stderr
    assert env["PODBAKE_API_TOKEN"] not in json.dumps(summary)


def test_a_damaged_page_costs_only_itself_and_a_form_keeps_its_warning(batch, tmp_path):
    (batch.source / "damaged.pdf").write_bytes(with_a_damaged_page())
    (batch.source / "form.pdf").write_bytes(xfa_form_of_two_pages())
    (tmp_path / "pod").mkdir()
    with pod_process(tmp_path / "pod", {"PODBAKE_TESSERACT_INSTANCES": 1}) as pod:
        result = batch.run("--pods", pod.client.url)
    [failure] = batch.summary()["failures"]
    assert "The page is damaged" in json.dumps(failure), result
    assert re.findall(r"pages? [0-9-]+", failure["why"].lower()) == ["page 2"], failure
    assert "XFA" in json.dumps(batch.metrics("form"))
