import pytest

from podbake.images import sandbox


@pytest.fixture(params=["sandbox", "docker"])
def either_runner(request, monkeypatch):
    if request.param == "sandbox":
        assert sandbox.why_unavailable() is None
        yield request.param
        return
    client = request.getfixturevalue("docker_client")
    monkeypatch.setenv("DOCKER_HOST", request.getfixturevalue("docker_host"))
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "no user namespaces")
    yield request.param
    assert not client.images.list("podbake-check")
