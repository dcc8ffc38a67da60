"""Settings files, which programs find by name."""

import re

_PLACES = {
    "a .env file": r"\.env(?:\.[\w.-]+)?|\.envrc",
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
_TEMPLATE = re.compile(r"[._-](?:example|sample|template|te?mpl|tpl|dist|j2|jinja2?)\b[^/]*$", re.I)
# The last words of every place: most paths are ruled out by one call.
_ENDINGS = (
    *("rc", "conf", "ini", "toml", "json", "cfg", "credentials", "pgpass", "config", "keys"),
    *("token", "tokens"),
)


def config_kind(path: str) -> str | None:
    lower = path.lower()
    if not (lower.endswith(_ENDINGS) or "/.env" in lower or "uv/credentials/" in lower):
        return None
    match = None if _TEMPLATE.search(path) else _PLACE.search(path)
    return list(_PLACES)[(match.lastindex or 1) - 1] if match else None
