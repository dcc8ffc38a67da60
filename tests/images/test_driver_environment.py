"""What an image with CUDA tells the loader and NVIDIA's container runtime."""

import pytest

from podbake.images.environment import environment_of
from podbake.resolver.loader import BUILT_IN, load_profile


def environment(name, **inherited):
    return environment_of(load_profile(BUILT_IN / name), inherited)


@pytest.mark.parametrize("name", ["vllm", "vllm-ocr"])
def test_an_image_with_cuda_asks_for_the_driver_and_looks_where_gke_mounts_it(name):
    found = environment(name)
    assert found["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
    assert found["PATH"].endswith(":/usr/local/nvidia/bin")
    assert found["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert found["NVIDIA_DRIVER_CAPABILITIES"] == "compute,utility"


def test_what_a_base_sets_is_kept():
    found = environment("vllm", LD_LIBRARY_PATH="/own", NVIDIA_DRIVER_CAPABILITIES="all")
    assert found["LD_LIBRARY_PATH"].startswith("/own:/usr/local/nvidia")
    assert found["NVIDIA_DRIVER_CAPABILITIES"] == "all"


def test_an_image_for_the_cpu_asks_for_no_card():
    assert "nvidia" not in repr(environment("ocr")).lower()
