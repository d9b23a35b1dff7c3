"""Who may call what."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from ndserve.core.errors import Forbidden, NdserveError, Unauthorized
from ndserve.tasks.task import Permission

Headers = Mapping[bytes, bytes]

_KEY = re.compile(r"[!-~]+")
_PROXY_HEADERS = b"""forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto
    x-real-ip""".split()
_HOW = "send it as `Authorization: Bearer KEY` or as `X-API-Key: KEY`"


class Access:
    def __init__(
        self,
        api_keys: Iterable[str],
        admin_keys: Iterable[str],
        *,
        on_loopback: bool,
        explains: bool = True,
    ) -> None:
        self._api = _hash_keys(api_keys, "--api-key, NDSERVE_API_KEY or api_keys")
        self._admin = _hash_keys(admin_keys, "--admin-key, NDSERVE_ADMIN_KEY or admin_keys")
        if self._api & self._admin:
            raise NdserveError("one key is both an API key and an admin key; keep them apart")
        self.explains = explains
        # Whoever sets a key expects strangers, also on loopback, where a proxy may bring them.
        self._admin_is_open = on_loopback and not (self._api or self._admin)

    def check(self, permission: Permission, headers: Headers) -> None:
        if self._api and permission != "public":
            digest = _read_key(headers, "an API key")
            if not _is_among(digest, self._api) | _is_among(digest, self._admin):
                raise Unauthorized("the API key is not valid")
        if permission == "admin":
            self._check_admin(headers)
        elif permission == "explain" and not self.explains:
            raise Forbidden("explain is switched off on this server (--no-explain)")

    def _check_admin(self, headers: Headers) -> None:
        if _is_from_another_origin(headers):
            raise Forbidden("a page on another origin cannot use the admin routes")
        if self._admin:
            digest = _read_key(headers, "an admin key")
            if not _is_among(digest, self._admin):
                refusal = Forbidden if _is_among(digest, self._api) else Unauthorized
                raise refusal("this route needs an admin key, and that is not one")
        elif not self._admin_is_open:
            raise Forbidden("the admin routes are off; start the server with --admin-key")
        elif not _is_addressed_locally(headers):
            raise Forbidden("without --admin-key, admin routes answer only a direct local call")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _hash_keys(keys: Iterable[str], source: str) -> frozenset[bytes]:
    """Digests have one length, so a comparison does not tell how long a key is either."""
    given = [keys] if isinstance(keys, str) else list(keys)
    if not all(_KEY.fullmatch(key) for key in given):
        raise NdserveError(
            f"a key is empty, or holds a space or a character that is not ASCII; check {source}"
        )
    return frozenset(hashlib.sha256(key.encode()).digest() for key in given)


def _read_key(headers: Headers, what: str) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    key = headers.get(b"x-api-key") or (token.strip() if scheme.lower() == b"bearer" else b"")
    if not key:
        raise Unauthorized(f"this route needs {what}; {_HOW}")
    return hashlib.sha256(key).digest()


def _is_among(digest: bytes, known: frozenset[bytes]) -> bool:
    return sum(hmac.compare_digest(digest, other) for other in known) > 0


def _is_from_another_origin(headers: Headers) -> bool:
    # Only a browser can set this one, and it is right behind a proxy that rewrites Host too.
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


def _is_addressed_locally(headers: Headers) -> bool:
    """A page whose own name has been pointed at 127.0.0.1 shows that name in Host."""
    try:
        host = urlsplit(f"//{headers.get(b'host', b'localhost').decode('latin-1')}").hostname
    except ValueError:
        return False
    return is_loopback(host) and not any(name in headers for name in _PROXY_HEADERS)
