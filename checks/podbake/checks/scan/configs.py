"""Settings files, which programs find by name."""

import re

_PLACES = {
    "a .env file": r"\.env(?:\.(?!example$|sample$|template$|dist$)[\w.-]+)?|\.envrc",
    "a .netrc file": r"[._]netrc",
    "pip's settings": r"pip\.(?:conf|ini)|\.pypirc",
    "uv's settings": r"\.?uv\.toml|uv/credentials/[^/]+",
    "Docker's settings": r"\.docker/config\.json|\.dockercfg|containers/auth\.json",
    "podbake's settings": r"podbake\.toml|\.?podbake/(?:settings|config)\.(?:toml|json)"
    r"|(?<=^/)cache/settings\.json",
    "a login's settings": r"\.git-credentials|\.npmrc|\.pgpass|\.aws/(?:credentials|config)"
    r"|\.kube/config|\.ssh/(?:config|authorized_keys)|\.?huggingface/(?:token|stored_tokens)",
}
_PLACE = re.compile(f"/(?:{'|'.join(f'({each})' for each in _PLACES.values())})$", re.IGNORECASE)


def config_kind(path: str) -> str | None:
    match = _PLACE.search(path)
    return list(_PLACES)[(match.lastindex or 1) - 1] if match else None
