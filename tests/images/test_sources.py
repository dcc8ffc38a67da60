import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.images import daemon
from podbake.images.layout import record_build, write_layout
from podbake.images.registry import push
from podbake.images.sources import open_image
from podbake.resolver.loader import load_profile
from tests.images.samples import image_of, keep_blobs, new_name, new_tars, tars_of

pytestmark = pytest.mark.usefixtures("loopback_only")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "profiles" / "mine").mkdir(parents=True)
    (folder / "profile.toml").write_text('[venv.main]\nrequirements = ["anything"]\n')
    monkeypatch.chdir(tmp_path)
    return folder


def build(project, cache):
    image = keep_blobs(image_of(new_tars(2)), cache)
    record_build(image, load_profile(project), cache, "mine:latest")
    return image


@pytest.mark.parametrize("text", ["mine", "profiles/mine", "./profiles/mine/profile.toml"])
def test_a_profile_is_its_last_build(project, cache, text):
    with pytest.raises(PodbakeError, match="has not been built") as caught:
        open_image(text, cache)
    assert caught.value.exit_status == 1
    image = build(project, cache)
    assert open_image(text, cache).digest == image.digest


def test_a_layout(tmp_path, cache):
    write_layout(image := image_of(new_tars(1)), tmp_path / "Out Folder", "mine:latest")
    assert open_image("Out Folder", cache).digest == image.digest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "an empty name"),
        ("./absent", "no such folder"),
        ("profiles/", "neither a profile nor"),
        ("mien", "no profile, no OCI layout and no image"),
        ("out/imgae", "no profile, no OCI layout and no image"),
        ("Out Folder", "no profile, no OCI layout and no image"),
        ("registry.example/a b", "not an image reference"),
    ],
)
def test_what_names_no_image_is_refused_without_a_request(cache, text, cause):
    with pytest.raises(InputError, match=cause):
        open_image(text, cache)


@pytest.mark.image
def test_an_image_in_docker(engine, project, cache):
    name, tars = new_name(), new_tars(2)
    daemon.load(image_of(tars), name)
    assert tars_of(open_image(name, cache)) == tars

    daemon.load(built := build(project, cache), f"{name}:built")
    found = open_image(f"{name}:built", cache)
    assert (found.origin, found.digest) == (f"{name}:built", built.digest)


@pytest.mark.image
def test_the_registry_is_asked_even_where_docker_has_a_copy(engine, name, cache):
    stale, current = image_of(new_tars(1)), image_of(new_tars(1))
    daemon.load(stale, name)
    with pytest.raises(InputError, match="the registry has no such image"):
        open_image(name, cache)
    push(current, name, cache)
    for text, image in (
        (name, current),
        (f"docker://{name}", current),
        (f"docker-daemon:{name}", stale),
    ):
        assert open_image(text, cache).config_digest == image.config_digest
