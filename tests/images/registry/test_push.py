"""Pushing to the real registry, through a relay that counts requests and breaks some."""

import io
import json
import subprocess
import sys
import threading
from contextlib import nullcontext
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import AMD64, ARM64
from podbake.core.progress import Progress
from podbake.images.image import INDEX_TYPE, digest_of
from podbake.images.registry import parse_reference, pull, push, push_index
from podbake.images.registry.pushing import SBOM_TYPE
from podbake.images.registry.repository import Repository
from podbake.images.registry.transport import RegistryError
from tests.images.registry.servers import Answer, error_answer, forward
from tests.images.samples import image_of, new_tar, new_tars, tars_of

pytestmark = pytest.mark.image
LARGE = 3 << 20
SBOM = b'{"bomFormat": "CycloneDX"}'


def skopeo(*arguments):
    command = ["skopeo", "inspect", "--tls-verify=false", "--raw", *arguments]
    return subprocess.run(command, check=True, capture_output=True).stdout


def test_a_changed_layer_is_all_that_is_asked_about(relay, name, cache, other_cache):
    tars = new_tars(30)
    first = push(image_of(tars), f"{name}:1", cache)
    assert (len(first.uploaded), first.reference) == (30, f"{name}:1@{first.digest}")

    # The same tag from another machine, then a new tag from this one.
    for tag, machine in (("1", other_cache), ("2", cache)):
        image = image_of([*tars[:9], new_tar(), *tars[10:]])
        relay.requests.clear()
        report = push(image, f"{name}:{tag}", machine)
        assert (report.uploaded, len(report.skipped)) == ((image.layers[9],), 29)
        assert len(relay.calls("HEAD")) == 2
        assert report.uploaded_bytes == sum(
            int(headers["Content-Length"]) for _, _, headers in relay.calls("PUT")
        )
        assert skopeo(f"docker://{name}:{tag}") == image.manifest_bytes


def test_an_unchanged_image_writes_nothing(relay, name, cache):
    image = image_of(new_tars(2))
    push(image, name, cache, sbom=SBOM)
    relay.requests.clear()
    report = push(image, name, cache, sbom=SBOM)
    assert (report.uploaded_bytes, report.skipped, report.sbom_attached) == (0, image.layers, True)
    assert {method for method, _, _ in relay.requests} == {"GET"}


def test_blobs_are_skipped_with_no_manifest_to_go_by(name, cache, other_cache):
    image = image_of(new_tars(2))
    push(image, f"{name}:1", cache)
    assert push(image, f"{name}:2", other_cache).skipped == image.layers


def test_blobs_go_in_parallel(meddle, open_registry, name, cache):
    together = threading.Barrier(3, timeout=60)

    def wait_for_the_others(request):
        together.wait()
        return forward(request, open_registry)

    meddle("PUT", "/blobs/", wait_for_the_others, times=3)
    push(image_of(new_tars(3)), name, cache)
    assert not together.broken


@pytest.mark.parametrize("seen_by", ["push", "pull"])
def test_a_parents_layers_are_mounted(name, cache, other_cache, seen_by):
    tars = new_tars(3)
    push(image_of(tars[:2]), f"{name}/parent", cache if seen_by == "push" else other_cache)
    if seen_by == "pull":
        pull(f"{name}/parent", cache)
    child = image_of(tars)
    report = push(child, f"{name}/child", cache)
    assert (report.mounted, report.uploaded) == (child.layers[:2], child.layers[2:])
    assert tars_of(pull(f"{name}/child", other_cache)) == tars


def test_a_blob_that_is_gone_is_sent_again(open_registry, name, cache, other_cache):
    tars = new_tars(3)
    first = image_of(tars[:2])
    push(first, name, cache)
    for target in (name, f"{name}/mounting"):
        open_registry.blob_path(first.layers[0].digest).unlink()
        assert first.layers[0] in push(image_of(tars), target, cache).uploaded
    assert tars_of(pull(name, other_cache)) == tars


def test_the_tag_moves_last_and_only_when_all_is_there(relay, meddle, name, cache):
    old, new = image_of(new_tars(2)), image_of(new_tars(2))
    push(old, f"{name}:live", cache, sbom=SBOM)
    assert relay.requests[-1][0] == "PUT"
    assert relay.requests[-1][1].endswith("/manifests/live")

    for part in (new.layers[1].digest[7:], "/manifests/sha256-"):
        meddle("PUT", part, lambda request: error_answer(403, "DENIED", "over quota"))
        with pytest.raises(RegistryError, match="HTTP 403: over quota"):
            push(new, f"{name}:live", cache, sbom=SBOM)
        assert pull(f"{name}:live", cache).digest == old.digest


def test_an_upload_resumes_where_the_registry_says(relay, meddle, open_registry, name, cache):
    """Debian's registry forgets an upload that is cut, so the relay keeps the session for it."""
    latest = []

    def cut(request):
        part = request.body(300_000)
        start = int(request.headers.get("Content-Range", "0-").split("-")[0])
        span = {"Content-Range": f"{start}-{start + len(part) - 1}"}
        latest.append(forward(request, open_registry, part, **span).headers["Location"])

    def status(request):
        request.path = "{0.path}?{0.query}".format(urlsplit(latest[-1]))
        return forward(request, open_registry)

    # More cuts than there are tries: those that made progress don't count.
    meddle("PATCH", "", cut, times=8)
    meddle("GET", "/uploads/", status, times=8)
    tars = [new_tar(LARGE)]
    push(image_of(tars), name, cache)
    starts = [call[2].get("Content-Range", "0-").split("-")[0] for call in relay.calls("PATCH")]
    assert starts == [str(300_000 * cuts) for cuts in range(9)]
    assert tars_of(pull(name, cache)) == tars


class Counted(Progress):
    def __init__(self):
        self.total, self.amounts, self.notes = 0, [], []

    def step(self, title, total_bytes=None):
        self.total = total_bytes
        return nullcontext(self.amounts.append)

    def note(self, message):
        self.notes.append(message)


def test_an_upload_that_the_registry_forgot_starts_again(relay, meddle, open_registry, name, cache):
    meddle(
        "PATCH", "", lambda request: forward(request, open_registry, request.body(2 << 20)) and None
    )
    tars, progress = [new_tar(LARGE)], Counted()
    push(image_of(tars), name, cache, progress)
    assert [headers.get("Content-Range") for _, _, headers in relay.calls("PATCH")] == [None, None]
    assert sum(progress.amounts) == progress.total
    assert tars_of(pull(name, cache)) == tars


def test_a_registry_that_takes_no_second_part_gets_the_whole(relay, meddle, name, cache):
    meddle("PATCH", "", lambda request: request.body() and error_answer(405, "UNSUPPORTED"))
    meddle("PATCH", "", lambda request: request.body(1000) and None)
    meddle("GET", "/uploads/", lambda request: Answer(204, {"Range": "0-999"}))
    tars = [new_tar(LARGE)]
    push(image_of(tars), name, cache)
    assert ["Content-Range" in call[2] for call in relay.calls("PATCH")] == [False, True, False]
    assert tars_of(pull(name, cache)) == tars


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PATCH", "PUT"])
@pytest.mark.parametrize("fault", ["busy", "dropped", "answer lost"])
def test_any_request_may_fail_twice(meddle, open_registry, name, cache, method, fault):
    actions = {
        "busy": lambda request: Answer(429, {"Retry-After": "0"}),
        "dropped": lambda request: None,
        "answer lost": lambda request: forward(request, open_registry) and None,
    }
    meddle(method, "/sample-", actions[fault], times=2)
    tars = [new_tar(), new_tar((1 << 20) + 1)]
    push(image_of(tars), name, cache)
    assert tars_of(pull(name, cache)) == tars


def test_retries_are_bounded(relay, meddle, name, cache):
    meddle("PATCH", "", lambda request: request.body() and Answer(503), times=100)
    with pytest.raises(RegistryError, match="HTTP 503"):
        push(image_of([new_tar(LARGE)]), name, cache)
    assert len(relay.calls("PATCH")) == 6


@pytest.mark.parametrize("form", ["{0.path}?{0.query}&sig=a%2Fb+c", "{1}?{0.query}&sig=a%2Fb+c"])
def test_a_relative_location_keeps_its_query(relay, open_registry, name, cache, form):
    def answer(request):
        answered = forward(request, open_registry)
        if "/uploads/" in answered.headers.get("Location", ""):
            parts = urlsplit(answered.headers["Location"])
            answered.headers["Location"] = form.format(parts, parts.path.rsplit("/", 1)[1])
        return answered

    relay.answer = answer
    tars = [new_tar(LARGE)]
    push(image_of(tars), name, cache)
    assert all("&sig=a%2Fb+c&digest=" in path for _, path, _ in relay.calls("PUT", "/blobs/"))
    assert tars_of(pull(name, cache)) == tars


@pytest.mark.parametrize(("kept", "cause"), [(None, "digest"), (10, "has 10 bytes")])
def test_a_damaged_layer_is_refused_and_nothing_is_tagged(name, cache, kept, cause):
    image = image_of(new_tars(1))
    layer = replace(image.layers[0], open=lambda: io.BytesIO(bytes(kept or image.layers[0].size)))
    with pytest.raises(PodbakeError, match=cause) as caught:
        push(replace(image, layers=(layer,)), name, cache)
    assert "Build the image again" in caught.value.hint
    with pytest.raises(InputError, match="no such image"):
        pull(name, cache)


def test_a_push_to_a_digest(name, cache, other_cache):
    image = image_of(new_tars(1))
    with pytest.raises(InputError, match=image.digest):
        push(image, f"{name}@{digest_of(b'')}", cache)
    report = push(image, f"{name}@{image.digest}", cache, sbom=SBOM)
    assert pull(report.reference, other_cache).digest == image.digest


def test_sboms_are_listed_under_the_fallback_tag(open_registry, name, cache):
    image = image_of(new_tars(1))
    for sbom in (SBOM, SBOM + b"\n", SBOM):
        push(image, name, cache, sbom=sbom)
    index = json.loads(skopeo(f"docker://{name}:{image.digest.replace(':', '-')}"))
    assert [entry["artifactType"] for entry in index["manifests"]] == [SBOM_TYPE] * 2
    referrer = json.loads(skopeo(f"docker://{name}@{index['manifests'][0]['digest']}"))
    assert referrer["subject"]["digest"] == image.digest
    assert open_registry.blob_path(referrer["layers"][0]["digest"]).read_bytes() == SBOM


def test_no_fallback_tag_where_the_registry_lists_referrers(relay, meddle, name, cache):
    listing = Answer(200, {"Content-Type": INDEX_TYPE}, b'{"schemaVersion":2,"manifests":[]}')
    meddle("GET", "/referrers/", lambda request: listing)
    image = image_of(new_tars(1))
    assert push(image, name, cache, sbom=SBOM).sbom_attached
    assert len(relay.calls("PUT", "/manifests/sha256:")) == 2
    repository = Repository(parse_reference(name), "pull")
    assert repository.get_manifest(image.digest.replace(":", "-")) is None


def test_a_registry_that_takes_no_sbom_still_gets_the_image(meddle, open_registry, name, cache):
    def only_images(request):
        body = request.body()
        if SBOM_TYPE.encode() in body:
            return error_answer(415, "MANIFEST_INVALID", "unknown artifact")
        return forward(request, open_registry, body)

    meddle("PUT", "/manifests/", only_images, times=9)
    image, progress = image_of(new_tars(1)), Counted()
    assert not push(image, name, cache, progress, SBOM).sbom_attached
    assert "unknown artifact" in progress.notes[0]
    assert pull(name, cache).digest == image.digest


@pytest.mark.parametrize("status", [403, 412, 429, 500])
def test_a_registry_that_withholds_its_manifests_still_takes_a_push(
    relay, meddle, open_registry, name, cache, status
):
    tars, progress = new_tars(3), Counted()
    push(image_of(tars[:2]), name, cache)
    meddle("GET", "/manifests/", lambda request: error_answer(status, "DENIED"), times=99)
    relay.requests.clear()
    report = push(image := image_of(tars), name, cache, progress, SBOM)
    assert report.uploaded == image.layers[2:]
    assert len(relay.calls("GET", "/manifests/latest")) == 1
    assert not report.sbom_attached and f"HTTP {status}" in progress.notes[0]
    assert relay.calls("PUT", "/manifests/sha256-") == []
    direct = name.replace(relay.address, open_registry.address)
    assert pull(direct, cache).digest == image.digest


@pytest.mark.parametrize("sbom", [None, SBOM])
def test_a_web_page_in_the_registrys_place_is_no_push(serve, cache, sbom):
    def login_page(request):
        request.body()
        page = b"" if request.command == "HEAD" else b"<html>Sign in</html>"
        return Answer(200, {"Content-Type": "text/html"}, page)

    with pytest.raises(RegistryError, match=r"HTTP 200 \(text/html\), but is not stored"):
        push(image_of(new_tars(1)), f"{serve(login_page).address}/app", cache, sbom=sbom)


def test_a_manifest_that_is_stored_with_a_bare_200_counts(meddle, open_registry, name, cache):
    meddle("PUT", "/manifests/", lambda request: forward(request, open_registry) and Answer(200))
    image = image_of(new_tars(1))
    assert push(image, name, cache).digest == pull(name, cache).digest


def test_a_loopback_registry_that_is_still_starting_is_waited_for(meddle, name, cache):
    meddle("GET", "/v2/", lambda request: Answer(503), times=3)
    assert len(push(image_of(new_tars(1)), name, cache).uploaded) == 1
    meddle("GET", "/v2/", lambda request: Answer(503), times=99)
    with pytest.raises(RegistryError, match="HTTP 503"):
        pull(name, cache)


def test_several_architectures_go_under_one_tag(relay, open_registry, name, cache, other_cache):
    shared, *own = new_tars(3)
    images = [image_of([shared, own[0]]), image_of([shared, own[1]], "arm64")]
    sboms = [SBOM, SBOM + b"\n"]
    report = push_index(images, f"{name}:1", cache, sboms=sboms)
    assert relay.requests[-1][0] == "PUT" and relay.requests[-1][1].endswith("/manifests/1")
    assert report.reference == f"{name}:1@{digest_of(skopeo(f'docker://{name}:1'))}"
    assert (len(report.uploaded), report.skipped, report.sbom_attached) == (3, (), True)
    for image, architecture, sbom in zip(images, (AMD64, ARM64), sboms, strict=True):
        assert pull(report.reference, other_cache, architecture).digest == image.digest
        listing = json.loads(skopeo(f"docker://{name}:{image.digest.replace(':', '-')}"))
        referrer = json.loads(skopeo(f"docker://{name}@{listing['manifests'][0]['digest']}"))
        assert open_registry.blob_path(referrer["layers"][0]["digest"]).read_bytes() == sbom

    relay.requests.clear()
    assert push_index(images, f"{name}:1", other_cache, sboms=sboms).uploaded_bytes == 0
    assert {method for method, _, _ in relay.requests} == {"GET"}
    images[1] = image_of([shared, own[1], new_tar()], "arm64")
    assert push_index(images, f"{name}:1", other_cache).uploaded == images[1].layers[2:]
    assert len(relay.calls("HEAD")) == 2  # the new layer and its config


def test_an_index_is_tagged_only_when_every_image_is_there(meddle, name, cache):
    old = push(image_of(new_tars(1)), name, cache)
    images = [image_of(new_tars(1)), image_of(new_tars(1), "arm64")]
    meddle("PUT", images[1].layers[0].digest[7:], lambda request: error_answer(403, "DENIED"))
    with pytest.raises(RegistryError, match="HTTP 403"):
        push_index(images, name, cache)
    assert pull(name, cache).digest == old.digest
    with pytest.raises(InputError, match="linux/amd64, linux/amd64"):
        push_index([images[0], images[0]], name, cache)


def test_pushing_imports_nothing_heavy():
    code = "import sys; from podbake.images.registry import push; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"docker", "httpx", "pydantic", "requests", "rich"} & set(modules)
