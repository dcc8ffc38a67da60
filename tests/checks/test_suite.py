"""What is cached, and what happens when code cannot be run."""

from dataclasses import replace

import pytest

from podbake.checks import CHECKS, run_checks, suite
from podbake.checks.report import Finding, Verdict
from podbake.checks.rules import leaks
from podbake.core.checks import Check
from podbake.core.errors import InputError
from podbake.images import daemon, sandbox
from tests.support.handmade import Wheel, case_wheels, handmade, waiver

VENVS = {"app": [Wheel("one", {"one.py": ""})]}


def cached(report):
    assert report.passed
    return {result.check for result in report.results if result.cached}


def test_results_are_cached_by_image_rules_and_waivers(bench, monkeypatch):
    profile, image = bench.profile(VENVS), handmade(VENVS)
    static = set(CHECKS) - {"pins", "imports", "probes"}
    assert cached(run_checks(profile, image, bench.cache, static=True)) == set()
    assert cached(run_checks(profile, image, bench.cache, static=True)) == static
    waiving = bench.profile(VENVS, tail=waiver("no-weights", "/x"))
    assert cached(run_checks(waiving, image, bench.cache, static=True)) == static - {"no-weights"}
    monkeypatch.setattr(suite, "rules_digest", lambda: "newer")
    assert cached(run_checks(profile, image, bench.cache, static=True)) == set()


def test_a_pass_does_not_outlive_its_waiver_or_its_budget(bench):
    weights = case_wheels("weights")
    assert bench.findings("no-weights", weights, tail=waiver("no-weights", "/opt/**/model.*")) == []
    assert bench.findings("no-weights", weights)
    assert bench.findings("size", tail='max-size = "1 MB"') == []
    assert bench.findings("size", tail='max-size = "1 B"')


def test_only_new_layers_are_read_and_a_damaged_index_is_made_again(bench):
    profile, old = bench.profile(VENVS), handmade(VENVS)
    assert run_checks(profile, old, bench.cache, static=True).passed
    new = handmade(VENVS, extra=[{"srv/.env": "A=1"}])
    closed = [replace(each, open=None) if each in old.layers[:-1] else each for each in new.layers]
    assert bench.result("no-configs", profile, replace(new, layers=tuple(closed))).findings
    for record in (bench.cache.root / "records/layer-index").iterdir():
        record.write_bytes(record.read_bytes().replace(b".env", b".txt"))
    assert bench.result("no-configs", profile, new).findings


def test_without_a_sandbox_or_docker_what_runs_code_is_not_run(bench, monkeypatch):
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "no user namespaces")
    monkeypatch.setattr(daemon, "connect", lambda: None)
    venvs = {"app": case_wheels("torch_cpu")}
    profile = bench.profile(venvs, tail='torch = "cpu"\nprobes.one = "pass"')
    static = run_checks(profile, handmade(venvs), bench.cache, static=True)
    assert static.passed
    assert static.left_out == ("imports", "probes", "cpu-torch's run in the image")
    report = run_checks(profile, handmade(venvs), bench.cache)
    assert not report.passed
    not_run = [result.check for result in report.results if result.status == "not run"]
    assert not_run == ["cpu-torch", "imports", "probes"]


@pytest.mark.parametrize(("only", "static"), [(["pin"], False), (["imports"], True), ([""], False)])
def test_a_choice_of_no_check_is_refused(bench, only, static):
    with pytest.raises(InputError):
        run_checks(bench.profile(VENVS), handmade(VENVS), bench.cache, only=only, static=static)


def test_one_record_makes_a_check_that_static_leaves_out(bench, monkeypatch):
    toy = Check("toy", "running.probes", runs_code="only")
    monkeypatch.setattr(suite, "ALL_CHECKS", (*suite.ALL_CHECKS, toy))
    monkeypatch.setitem(CHECKS, toy.name, toy.rule)
    report = run_checks(bench.profile(VENVS), handmade(VENVS), bench.cache, static=True)
    assert (report.passed, "toy" in report.left_out) == (True, True)


def test_a_rule_that_does_not_own_up_to_running_code_runs_none_under_static(bench, monkeypatch):
    monkeypatch.setitem(CHECKS, "toy", "running.probes")
    assert bench.result("toy", bench.profile(VENVS), handmade(VENVS)).status == "not run"


def test_a_pass_does_not_outlive_any_key_of_the_profile(bench):
    profile, image = bench.profile(VENVS), handmade(VENVS)
    assert not bench.result("size", profile, image).cached
    assert bench.result("size", profile, image).cached
    assert not bench.result("size", replace(profile, workdir="/srv"), image).cached


def test_a_note_fails_nothing_and_outlives_the_cache(bench, command, monkeypatch):
    note, fault = Finding("/a is a sample", "/a", note=True), Finding("/b is real", "/b")
    monkeypatch.setattr(leaks, "weights", lambda _: Verdict("two files", [note, fault]))
    failed = bench.result("no-weights", bench.profile(VENVS), handmade(VENVS))
    assert (failed.status, failed.findings, failed.notes) == ("failed", (fault,), (note,))
    bench.built(bench.profile(VENVS, tail=waiver("no-weights", "/b")), handmade(VENVS))
    for _ in ("fresh", "cached"):
        status, output = command("check", "--only", "no-weights")
        assert status == 0 and "1 waived; 1 note" in output and "  /a is a sample" in output
