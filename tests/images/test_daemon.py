import io
from dataclasses import replace

import pytest

from podbake.core.errors import InputError, PodbakeError
from podbake.images import daemon
from tests.images.samples import image_of, new_name, new_tar, new_tars, tars_of

pytestmark = pytest.mark.usefixtures("loopback_only")


def test_no_engine_is_a_clear_error():
    assert daemon.connect() is None
    assert not daemon.image_id("anything")
    with pytest.raises(PodbakeError, match="no Docker engine answers"):
        daemon.load(image_of(new_tars(1)), "anything")


@pytest.mark.parametrize("tag", ["Upper", "a:b:c", "name@sha256:" + "0" * 64])
def test_a_bad_tag_is_refused_before_anything_is_sent(tag):
    with pytest.raises(InputError):
        daemon.load(image_of(new_tars(1)), tag)


@pytest.mark.image
def test_only_layers_from_the_first_difference_up_are_sent(engine):
    name, tars = new_name(), new_tars(5)
    first = image_of(tars)
    assert daemon.load(first, name).sent == first.layers
    assert daemon.load(first, f"{name}:again").sent == ()
    assert engine.images.get(f"{name}:again").id == first.config_digest

    second = image_of([*tars[:3], new_tar(), tars[4]])
    assert daemon.load(second, name).sent == second.layers[3:]
    loaded = engine.images.get(name)
    assert loaded.attrs["RootFS"]["Layers"] == [layer.diff_id for layer in second.layers]


@pytest.mark.image
def test_all_layers_are_sent_when_the_engine_turns_out_to_need_them(engine, monkeypatch):
    monkeypatch.setattr(daemon, "_held_layers", lambda client, image: 2)
    name, image = new_name(), image_of(new_tars(3))
    assert daemon.load(image, name).sent == image.layers
    assert engine.images.get(name).id == image.config_digest


@pytest.mark.image
@pytest.mark.parametrize("damage", ["other bytes", "cut short"])
def test_a_damaged_layer_leaves_no_image(engine, damage):
    name, image = new_name(), image_of(new_tars(1))
    other = image_of(new_tars(1)).layers[0]
    if damage == "other bytes":
        layer = replace(image.layers[0], open=other.open, size=other.size)
    else:
        layer = replace(image.layers[0], open=lambda: io.BytesIO(b"\x1f\x8b"))
    with pytest.raises(PodbakeError):
        daemon.load(replace(image, layers=(layer,)), name)
    assert not daemon.image_id(name)


@pytest.mark.image
def test_an_image_is_read_back_whole(engine, cache):
    name, repeated = new_name(), new_tar()
    tars = [repeated, new_tar(3 << 20), repeated]
    image = image_of(tars)
    daemon.load(image, name)

    read = daemon.read_image(name, cache)
    assert (read.config_bytes, tars_of(read)) == (image.config_bytes, tars)

    cache.blob_path(read.layers[1].digest).write_bytes(b"damaged")
    assert tars_of(daemon.read_image(name, cache)) == tars
    with pytest.raises(InputError, match="Docker has no image"):
        daemon.read_image(new_name(), cache)
