import pytest
from hypothesis import given
from hypothesis import strategies as st

from podbake.core.errors import InputError
from podbake.images.registry import Reference, parse_reference
from podbake.images.registry.auth import Challenge, parse_challenge
from podbake.images.registry.transport import RegistryError, origin_of, require_safe

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("debian", ("docker.io", "library/debian", "latest")),
        ("debian:12-slim", ("docker.io", "library/debian", "12-slim")),
        ("team/ocr:V1.0", ("docker.io", "team/ocr", "V1.0")),
        ("index.docker.io/debian", ("docker.io", "library/debian", "latest")),
        ("localhost/ocr", ("localhost", "ocr", "latest")),
        ("localhost:5000/a/b__c.d--e", ("localhost:5000", "a/b__c.d--e", "latest")),
        ("[::1]:5000/ocr:1", ("[::1]:5000", "ocr", "1")),
        (" Registry.Example/ocr\r\n", ("registry.example", "ocr", "latest")),
        ("docker://registry.example/ocr:1", ("registry.example", "ocr", "1")),
        (f"registry.example/ocr@{DIGEST}", ("registry.example", "ocr", None, DIGEST)),
        (f"registry.example/ocr:1@{DIGEST}", ("registry.example", "ocr", "1", DIGEST)),
    ],
)
def test_references_are_read_as_docker_reads_them(text, parts):
    assert parse_reference(text) == Reference(*parts)
    assert parse_reference(str(Reference(*parts))) == Reference(*parts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a repository"),
        ("registry.example/", "not a repository"),
        ("registry.example/Team/ocr", "lower case"),
        ("registry.example/a/../b", "not a repository"),
        ("registry.example/ocr?x=1", "not a repository"),
        ("registry.example/ocr:", "a tag is"),
        ("registry.example/ocr:a/b", "a tag is"),
        ("registry.example/ocr:1\nHost: x", "a tag is"),
        ("registry.example:99999/ocr", "not a host"),
        ("https://registry.example/ocr", "scheme"),
        ("ocr@sha256:abc", "not a sha256 digest"),
        ("ocr@", "only a sha256 digest"),
    ],
)
def test_a_bad_reference_says_why(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_reference(text)


@pytest.mark.parametrize(
    "text", ["me:hunter2@r.example/a", f"https://me:hunter2@r.example@{DIGEST}"]
)
def test_a_password_in_a_reference_is_not_repeated(text):
    with pytest.raises(InputError, match="no credentials") as caught:
        parse_reference(text)
    assert "hunter2" not in caught.value.message + caught.value.hint


@given(st.text("aB1./:@-_[] \n%é", max_size=14))
def test_any_text_is_refused_or_is_safe_in_an_address(text):
    try:
        reference = parse_reference(text)
    except InputError:
        return
    assert parse_reference(str(reference)) == reference
    assert not {"..", " ", "\n", "%", "é"} & {*str(reference), *reference.repository.split("/")}


@pytest.mark.parametrize(
    ("headers", "challenge"),
    [
        (['Basic realm="a, Bearer b"'], Challenge("basic", {"realm": "a, Bearer b"})),
        (
            [r'bearer Realm="https://t/x?a=b",service=s , scope="repository:a:pull,push \"x\""'],
            Challenge(
                "bearer",
                {"realm": "https://t/x?a=b", "service": "s", "scope": 'repository:a:pull,push "x"'},
            ),
        ),
        (['Basic realm="a", Bearer realm="b"'], Challenge("bearer", {"realm": "b"})),
        (['Bearer realm="b"', 'Basic realm="a"'], Challenge("bearer", {"realm": "b"})),
        (["Negotiate", "Bearer"], None),
    ],
)
def test_challenges(headers, challenge):
    assert parse_challenge(headers) == challenge


@pytest.mark.parametrize(
    ("url", "registry", "safe"),
    [
        ("http://127.0.0.1:5000/", "localhost", True),
        ("http://[::1]/", "::1", True),
        ("https://storage.example/", "localhost", True),
        ("http://storage.example/", "localhost", False),
        ("http://localhost.example/", "localhost.example", False),
        ("http://127.0.0.1/", "registry.example", False),
    ],
)
def test_plain_http_is_for_loopback_alone(url, registry, safe):
    if safe:
        require_safe(origin_of(url), registry)
    else:
        with pytest.raises(RegistryError, match="plain HTTP"):
            require_safe(origin_of(url), registry)


@pytest.mark.parametrize(
    "url", ["file:///x", "https://", "https://a:b/", "https://a b/", "http://["]
)
def test_only_http_addresses_are_followed(url):
    with pytest.raises(RegistryError, match="not an HTTP address"):
        origin_of(url)
