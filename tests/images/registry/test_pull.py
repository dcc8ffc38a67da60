import json
import subprocess

import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.core.platform import ARM64
from podbake.images.image import INDEX_TYPE, MANIFEST_TYPE, digest_of
from podbake.images.registry import fetch_layers, parse_reference, pull, push
from podbake.images.registry.repository import Repository
from podbake.images.registry.transport import RegistryError
from tests.images.registry.servers import Answer, forward
from tests.images.samples import image_of, new_tar, new_tars, tars_of

pytestmark = pytest.mark.image


def publish_index(name, images, cache):
    entries = []
    for platform, image in images.items():
        push(image, f"{name}@{image.digest}", cache)
        described = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        size = len(image.manifest_bytes)
        entries.append(
            {
                "mediaType": MANIFEST_TYPE,
                "digest": image.digest,
                "size": size,
                "platform": described,
            }
        )
    index = json.dumps({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}).encode()
    Repository(parse_reference(name), "pull,push").put_manifest("latest", index, INDEX_TYPE)
    return digest_of(index)


def test_only_the_layers_that_are_opened_are_fetched(relay, name, cache, other_cache):
    tars = new_tars(4)
    push(image_of(tars), name, other_cache)
    image = pull(name, cache)
    image.layers[-1].open().close()
    assert [cache.has_blob(layer.digest) for layer in image.layers] == [False] * 3 + [True]
    fetch_layers(image)
    assert all(cache.has_blob(layer.digest) for layer in image.layers)
    assert tars_of(image) == tars
    assert len(relay.calls("GET", "/blobs/")) == 5


def test_a_digest_needs_no_network_once_cached(relay, name, cache, other_cache):
    tars = new_tars(2)
    index = publish_index(name, {"linux/amd64": image_of(tars)}, other_cache)
    image = pull(name, cache)
    fetch_layers(image)
    relay.requests.clear()
    for digest in (index, image.digest):
        assert tars_of(pull(f"{name}:latest@{digest}", cache)) == tars
    assert relay.requests == []

    cache.blob_path(image.layers[0].digest).write_bytes(b"damaged")
    assert tars_of(pull(f"{name}@{index}", cache)) == tars


def test_a_tag_is_asked_for_every_time(name, cache):
    for image in (image_of(new_tars(1)), image_of(new_tars(1))):
        push(image, name, cache)
        assert pull(name, cache).digest == image.digest


@pytest.mark.parametrize("form", ["oci", "v2s2"])
def test_amd64_is_taken_from_an_index_in_either_format(name, cache, other_cache, form):
    tars = new_tars(2)
    images = {
        "linux/arm64": image_of(new_tars(1), "arm64"),
        "linux/amd64/v3": image_of(new_tars(1)),
        "linux/amd64": image_of(tars),
    }
    publish_index(name, images, other_cache)
    command = ["skopeo", "copy", "--all", f"--format={form}", "--src-tls-verify=false"]
    command += ["--dest-tls-verify=false", f"docker://{name}", f"docker://{name}:copy"]
    subprocess.run(command, check=True, capture_output=True)
    image = pull(f"{name}:copy", cache)
    assert ("docker" in image.media_type, tars_of(image)) == (form == "v2s2", tars)
    assert push(image, f"{name}/onward", cache).mounted == image.layers


def test_another_platform_is_refused(name, cache):
    arm = image_of(new_tars(1), "arm64")
    publish_index(name, {"linux/arm64": arm}, cache)
    for reference in (name, f"{name}@{arm.digest}"):
        with pytest.raises(InputError, match="is for linux/arm64"):
            pull(reference, cache)


def test_another_platform_can_be_asked_for(name, cache):
    amd, arm = image_of(new_tars(1)), image_of(new_tars(1), "arm64")
    publish_index(name, {"linux/amd64": amd, "linux/arm64/v8": arm}, cache)
    assert pull(name, cache, ARM64).digest == arm.digest
    with pytest.raises(InputError, match="is for linux/amd64"):
        pull(f"{name}@{amd.digest}", cache, ARM64)


@pytest.mark.parametrize("heeds_ranges", [True, False])
def test_a_download_resumes(relay, meddle, open_registry, name, cache, heeds_ranges):
    def cut(request):
        if not heeds_ranges:
            del request.headers["Range"]
        answer = forward(request, open_registry)
        answer.cut_after = 70_000 if len(relay.calls("GET", layer.digest)) < 3 else None
        return answer

    tars = [new_tar(300_000)]
    push(image := image_of(tars), name, cache)
    layer = image.layers[0]
    meddle("GET", layer.digest, cut, times=3)
    assert tars_of(pull(name, cache)) == tars
    ranges = [headers.get("Range") for _, _, headers in relay.calls("GET", layer.digest)]
    assert ranges == [None, "bytes=70000-", "bytes=140000-" if heeds_ranges else "bytes=70000-"]


@pytest.mark.parametrize("part", ["manifest", "config", "layer"])
@pytest.mark.parametrize("change", ["other", "longer", "shorter"])
def test_wrong_bytes_are_refused_and_not_kept(meddle, open_registry, name, cache, part, change):
    push(image := image_of(new_tars(1)), name, cache)
    digest = {"manifest": image.digest, "config": image.config_digest}.get(part)
    digest = digest or image.layers[0].digest
    good = open_registry.blob_path(digest).read_bytes()
    wrong = {"other": good[::-1], "longer": good + b" ", "shorter": good[:-1]}[change]
    meddle("GET", digest, lambda request: Answer(200, {}, wrong))
    with pytest.raises(RegistryError, match=digest):
        tars_of(pull(f"{name}@{image.digest}", cache))
    assert not cache.blob_path(digest).exists()
    assert not list(cache.root.glob("tmp/*"))


def manifest_with(**layer):
    entry = {"mediaType": "x", "digest": digest_of(b""), "size": 0}
    return json.dumps({"schemaVersion": 2, "config": entry, "layers": [entry | layer]}).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(manifest_with(digest="sha256:../../../out"), "not a sha256", id="path"),
        pytest.param(manifest_with(size=10**11), r"limit is 32\.00 GB", id="size"),
        pytest.param(manifest_with(size="1"), "claims '1' bytes", id="type"),
        pytest.param(b'{"schemaVersion": 1}', "retired schema", id="old"),
        pytest.param(b'{"schemaVersion": 2}', "no 'config'", id="empty"),
        pytest.param(b"<html>Sign in</html>", "not a valid image", id="page"),
        pytest.param(bytes(5 << 20), "over 4194304 bytes", id="huge"),
    ],
)
def test_a_bad_manifest_is_a_clear_error(meddle, name, cache, content, cause):
    meddle("GET", "/manifests/", lambda request: Answer(200, {}, content))
    with pytest.raises(PodbakeError, match=cause):
        pull(name, cache)


def test_endless_redirects_are_given_up(meddle, name, cache):
    meddle("GET", "/manifests/", lambda request: Answer(302, {"Location": "latest"}), times=99)
    with pytest.raises(RegistryError, match="redirected a request more than"):
        pull(name, cache)
