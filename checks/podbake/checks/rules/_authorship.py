"""Who made a file of an image: the user, or a third party whose package it is part of."""

import re
from functools import cached_property

from packaging.utils import canonicalize_name

from podbake.checks.scan.facts import LayerIndex
from podbake.checks.scan.folding import record_rows
from podbake.checks.scan.secrets import is_library_path
from podbake.checks.subject import Subject
from podbake.core.manifest import PYTHONS_PATH
from podbake.images.contents import base_layers
from podbake.images.tree import Folded

_DPKG_STATUS = "/var/lib/dpkg/status"
_DEBIANS = re.compile(r"/usr/(?!local/|src/)|/var/lib/dpkg/")
# No record has hashes for these.
_INSTALLED = re.compile(rf"/node_modules/|^{PYTHONS_PATH}/")
_BOOKKEEPING = re.compile(r"\.(?:dist|egg)-info/|\.pth$")
_PACKAGE_ROOT = re.compile(r"^.*/(?:site-packages|dist-packages|node_modules)(?=/)")
_FOR_TESTS = re.compile(
    r"/_?(?:(?:self|unit)?tests?|testing|test_?data|fixtures|samples?|examples?|demos?|datasets)/"
    r"|/(?:test(?:ing)?_[^/]*|[^/]*_test\.py|conftest\.py)$"
    r"|^/\w+tests?/"  # a package of helpers for tests, such as python-ldap's slapdtest
    r"|^/torch/bin/",  # the models of PyTorch's C++ tests lie beside their programs
    re.IGNORECASE,
)


class Authorship:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._layers = subject, subject.files.layers

    @cached_property
    def _published(self) -> set[str]:
        """The hash of each file that a third party's wheel records. An edit changes it."""
        venvs = self._subject.manifest.venvs.values()
        local = {wheel.name for venv in venvs for wheel in venv.wheels if wheel.local}
        hashes: set[str] = set()
        for layer in self._layers:
            for number, text in layer.texts.items():
                folder, _, name = layer.entries[number].path.rpartition(".dist-info/")
                package = canonicalize_name(folder.rpartition("/")[2].partition("-")[0])
                rows = record_rows(text, "") if name == "RECORD" and package not in local else None
                # pip and uv write direct_url.json for what came from a folder and no index.
                if rows and not any(path.endswith("/direct_url.json") for path in rows):
                    hashes.update(row[1].partition("=")[2].rstrip("=") for row in rows.values())
                    folds = layer.folds.items()
                    hashes.update(layer.hashes[at] for at, fold in folds if fold.record == number)
        return hashes - {""}

    @cached_property
    def _base_layers(self) -> set[str]:
        return {layer.digest for layer in base_layers(self._subject.image, self._subject.manifest)}

    @cached_property
    def _dpkg_layers(self) -> set[str]:
        status = [each for each in self._layers if _DPKG_STATUS in (e.path for e in each.entries)]
        return {layer.digest for layer in status}

    def is_third_party(self, layer: LayerIndex, number: int) -> bool:
        """Whether this file is as a package brought it, wherever a step may have copied it."""
        if not (known := self._is_known(layer, number)):
            self._subject.files.require_whole()  # its original may lie in a folded folder
        return known

    def _is_known(self, layer: LayerIndex, number: int) -> bool:
        path, base = layer.entries[number].path, self._subject.manifest.base
        if layer.hashes[number] in self._published or _INSTALLED.search(path):
            return True
        if layer.digest in self._base_layers:
            # In a base from a registry, /etc is where its maker's own settings would lie.
            bootstrapped = "@" not in base.source
            return is_library_path(path) or (bootstrapped and path.startswith("/etc/"))
        return bool(_DEBIANS.match(path)) and layer.digest in self._dpkg_layers

    def own_among_libraries(self, layer: LayerIndex) -> list[int]:
        """Files such as a local project's, or what a step wrote into a venv."""
        published = self._published
        own = [
            number
            for number, digest in enumerate(layer.hashes)
            if digest and digest not in published and (entry := layer.entries[number]).size
            if not entry.path.endswith(".pyc") and not self._is_known(layer, number)
            if is_library_path(entry.path) and not _BOOKKEEPING.search(entry.path)
        ]
        if own and layer.folds:  # the numbers must be those of the layer itself
            raise Folded(at for at, each in enumerate(self._layers) if each is layer)
        return own


def is_for_tests(path: str) -> bool:
    """Whether a path lies among the tests or samples of an installed package."""
    return is_library_path(path) and bool(_FOR_TESTS.search(_PACKAGE_ROOT.sub("", path)))
