import pytest

from podbake.images.base import apt
from tests.conftest import SHARED_CACHE
from tests.support.debian_archive import Archive, new_signer, real_packages, served


@pytest.fixture(scope="session")
def archive_parts(seeded_cache):
    """After the seeding, which moves any pin that Debian has dropped."""
    with new_signer() as signer:
        yield signer, real_packages(SHARED_CACHE)


@pytest.fixture
def archive(archive_parts, workshop, monkeypatch):
    """The mirror, and the snapshot service, that the workshop uses."""
    with served(Archive(*archive_parts)) as archive:
        monkeypatch.setattr(apt, "_KEYS", archive.signer.keyring)
        monkeypatch.setenv("PODBAKE_DEBIAN_MIRROR", f"{archive.url}/debian")
        monkeypatch.setenv("PODBAKE_DEBIAN_SNAPSHOTS", f"{archive.url}/snapshot")
        yield archive
