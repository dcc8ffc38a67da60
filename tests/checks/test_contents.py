"""contents, ownership, cpu-torch and size."""

from dataclasses import replace

import pytest

from podbake.checks import run_checks
from tests.support import CASES, EXPECTED
from tests.support.handmade import SITE, VENV, Wheel, case_wheels, elf, handmade, waiver
from tests.support.layers import file, folder, symlink

INFO = f"{SITE}/plain-1.0.dist-info"
CPU = 'torch = "cpu"'


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({f"{SITE}/plain.py": "edited"}, "plain.py differs from the RECORD of plain"),
        ({f"{SITE}/plain.py": symlink("/usr")}, "plain.py differs from the RECORD of plain"),
        ({f"{SITE}/.wh.plain.py": ""}, "plain.py is missing; plain lists it"),
        ({f"{SITE}/sly.pth": "import os"}, "sly.pth is in no package's RECORD"),
        ({f"{SITE}/podbake.pth": "/x"}, "podbake.pth is in no package's RECORD"),
        ({f"{VENV}/bin/tool": ""}, "bin/tool is in no package's RECORD"),
        ({f"{SITE}/plain.py": file(b"", 0o600)}, "has mode 600: not every user can read it"),
        ({f"{INFO}/.wh.RECORD": ""}, "has no readable RECORD"),
        ({f"{INFO}/RECORD": "plain.py,,\n"}, "plain.py has no hash in the RECORD"),
        ({f"{SITE}/.wh.plain-1.0.dist-info": ""}, "app lacks plain 1.0"),
        (Wheel("more").installed(SITE), "holds more 1.0, and the manifest does not list it"),
        (Wheel("plain", version="0.9").installed(SITE), "plain 0.9, and the manifest says 1.0"),
        ({"/opt/podbake/venvs/other/x": ""}, "other is no baked venv of the manifest"),
        ({"usr/bin/.wh.python3": ""}, "bin/python is missing, or leads nowhere"),
        ({"a": folder(), "./a": folder()}, "/a stands twice in layer 3"),
    ],
)
def test_files_that_differ_from_the_records_fail(bench, layer, expected):
    assert expected in "\n".join(bench.findings("contents", extra=[layer]))


def test_a_layer_may_not_shadow_the_base(bench):
    base, shadow = ((CASES / name).read_bytes() for name in EXPECTED["layers"]["shadow"]["layers"])
    bases = [base, {"usr/bin/python3": ""}]
    assert (
        bench.findings("contents", base=bases, extra=[{"tmp": folder(0o1777), "lib/x": ""}]) == []
    )
    assert bench.findings("contents", base=bases, extra=[shadow]) == [
        "/lib is a link to usr/lib in the base, and layer 4 makes it a folder of mode 755",
        "/tmp is a folder of mode 1777 in the base, and layer 4 makes it a folder of mode 755",
    ]


def test_a_refused_layer_fails_every_check_that_reads_it(bench):
    for check in ("contents", "no-secrets", "size"):
        (finding,) = bench.findings(check, extra=[{"../out": ""}])
        assert "leads outside its root" in finding


def test_a_clash_names_the_path_and_both_owners(bench):
    wheels = case_wheels("clash")
    assert bench.findings("contents", wheels) == []
    assert bench.findings("ownership", wheels) == [
        "caseview/__init__.py belongs to case-view-cli and case-view-gui, with other content"
    ]
    assert bench.findings("ownership", wheels, tail=waiver("ownership", "/**/caseview/*")) == []


def test_the_same_content_and_a_shared_namespace_are_no_clash(bench):
    twins = [Wheel(name, {"ns/__init__.py": "same"}) for name in "ab"]
    assert bench.findings("ownership", [*twins, *case_wheels("namespace_native")]) == []


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("torch_cpu", []),
        ("torch_cuda", ["app: torch is a GPU build: torch/version.py has cuda = '13.0'"]),
        (
            "torchvision_mismatch",
            ["app: torchvision is a GPU build: torchvision/version.py has cuda = 13000"],
        ),
    ],
)
def test_torch_is_judged_by_its_files(bench, case, expected):
    assert bench.findings("cpu-torch", case_wheels(case), tail=CPU) == expected
    assert bench.findings("cpu-torch", case_wheels(case)) == []


def test_a_cuda_package_is_named_with_what_pulled_it_in(bench):
    detector, nvidia, torch = case_wheels("torch_cpu_with_nvidia")
    wheels = [detector, replace(nvidia, required_by=(detector.name,)), torch, Wheel("nvidia-ml-py")]
    assert bench.findings("cpu-torch", wheels, tail=CPU) == [
        "app: nvidia-case-cu13 is a CUDA runtime package (case-detector -> nvidia-case-cu13)"
    ]


def test_a_cpu_tag_proves_nothing(bench):
    vision = Wheel("torchvision", {"torchvision/_C.so": elf("libc10_cuda.so")}, "1.0+cpu")
    silent = Wheel("torch", {"torch/version.py": ""}, "1.0+cpu")
    assert bench.findings("cpu-torch", [silent, vision], tail=CPU) == [
        "app: torch/version.py does not say whether it is a CUDA build",
        "app: torchvision is a CUDA build: it needs libc10_cuda.so",
    ]


def test_a_cpu_venv_without_torch_says_that_nothing_was_run(bench):
    venvs = {"app": [Wheel("plain")]}
    profile = bench.profile(venvs, tail=CPU)
    (result,) = run_checks(profile, handmade(venvs), bench.cache, only=["cpu-torch"]).results
    assert result.summary == "app (which has no torch): read from the files, and not run"


def test_budgets_name_the_largest_packages(bench):
    wheels = [Wheel("small", {"s": "x" * 2000}), Wheel("large", {"l": "x" * 9000})]
    assert (
        bench.findings("size", wheels, head='max-size = "20 kB"', tail='max-size = "12 kB"') == []
    )
    venv, image = bench.findings("size", wheels, head='max-size = "9 kB"', tail='max-size = "8 kB"')
    assert venv.startswith("venv app is 11.") and "largest: large 9.2 kB, small 2.2 kB" in venv
    assert image.startswith("the image is ") and "over its 9.0 kB; largest: large" in image


def test_a_missing_venv_fails_closed(bench):
    profile = bench.profile({"app": case_wheels("torch_cpu")}, tail=CPU)
    for check in ("cpu-torch", "size"):
        assert bench.result(check, profile, handmade({})).status == "failed"


def test_bytecode_that_a_command_left_beside_its_source_is_no_fault(bench):
    left = {f"{SITE}/__pycache__/{name}.cpython-311.pyc": "" for name in ("plain", "stray")}
    (finding,) = bench.findings("contents", extra=[left])
    assert "stray" in finding


FLAVOURED = Wheel("torch", {"torch/version.py": "cuda: Optional[str] = '12.9'"}, "2.0+cu129")


@pytest.mark.parametrize(
    ("wheels", "flavour", "expected"),
    [
        ([FLAVOURED], "cu129", []),
        ([FLAVOURED], "cu130", ["states CUDA 12.9, not CUDA 13.0", "2.0+cu129 is not built for"]),
        ([Wheel("torch", {"torch/version.py": "cuda = None"})], "cu129", ["states no CUDA"]),
        ([FLAVOURED, Wheel("torchaudio", version="2.0+cpu")], "cu129", ["torchaudio 2.0+cpu"]),
        (
            [FLAVOURED, Wheel("torchvision", {"torchvision/_C.so": elf("libcudart.1a.so.13")})],
            "cu129",
            ["torchvision needs libcudart.1a.so.13"],
        ),
    ],
)
def test_a_flavour_is_judged_by_the_files(bench, wheels, flavour, expected):
    found = bench.findings("cuda-torch", wheels, head="format = 2", tail=f'torch = "{flavour}"')
    assert all(part in finding for part, finding in zip(expected, found, strict=True))


@pytest.mark.parametrize(
    "name", ["jax-cuda12-plugin", "tensorrt", "cupy-cuda12x", "onnxruntime-gpu"]
)
def test_cuda_is_known_under_other_names(bench, name):
    (finding,) = bench.findings("cpu-torch", [Wheel(name)], tail='torch = "cpu"')
    assert f"{name} is a CUDA runtime package" in finding
