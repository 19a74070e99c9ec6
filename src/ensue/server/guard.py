"""Who may call: the API key, and the checks that keep other websites out of a visitor's browser."""

import hmac
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ensue.errors import EnsueError
from ensue.server.wire import refusal

KEY_VARIABLE = "ENSUE_API_KEY"
_PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)


@dataclass(frozen=True)
class Access:
    key: str | None = None
    hosts: Collection[str] = ()  # lower-case names that this server goes by, besides localhost and IP addresses
    waived: bool = False  # whether it may listen beyond loopback without a key

    def check_address(self, address: str) -> None:
        if not (ip_address(address).is_loopback or self.key or self.waived):
            raise EnsueError(
                f"On {address}, other machines could read histories and post events. Set {KEY_VARIABLE}, or give "
                "--no-api-key if something else keeps them out."
            )


class Guard:
    """Lets a request through or refuses it. `scope["trusted"]` says whether it may be shown data."""

    def __init__(self, app: ASGIApp, access: Access, public: Collection[str]) -> None:
        self._app, self._access, self._public = app, access, public
        self._key = (access.key or "").encode(errors="surrogateescape")
        self._is_for_this_host = not (access.key or access.hosts or access.waived)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(scope) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").lower()
        # A site can point its own name at this address. That gains it nothing where a key is asked for.
        if not self._key and not _is_beyond_dns(host) and _name(host) not in self._access.hosts:
            return refusal(403, "This server does not go by that host name. Start it with --allow-host NAME.")
        foreign = self._is_foreign(headers, host)
        exposed = self._is_for_this_host and not _PROXY_HEADERS.isdisjoint(headers)
        scope["trusted"] = self._has_key(headers) and not foreign and not exposed
        if scope["trusted"] or scope["path"] in self._public:
            return None
        if foreign:
            return refusal(403, "Other websites may not call this server. Call it from your own back end.")
        if exposed:
            return refusal(
                403,
                f"This request came through a proxy, and the server has no key. Start it with {KEY_VARIABLE} set, "
                "or with --allow-host NAME if the proxy checks callers.",
            )
        return refusal(401, "Send the API key in the header Authorization: Bearer KEY.", {"www-authenticate": "Bearer"})

    def _is_foreign(self, headers: dict[bytes, bytes], host: bytes) -> bool:
        if headers.get(b"sec-fetch-site", b"none") not in (b"same-origin", b"none"):
            return True
        if b"origin" not in headers:
            return False
        origin = headers[b"origin"].lower().partition(b"://")[2]
        # A proxy may have replaced the host that the browser asked for.
        return not origin or (origin != host and origin.decode("latin-1") not in self._access.hosts)

    def _has_key(self, headers: dict[bytes, bytes]) -> bool:
        if not self._key:
            return True
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
        return hmac.compare_digest(given, self._key)


def _name(host: bytes) -> str:
    name, colon, port = host.decode("latin-1").rpartition(":")
    return name if colon and port.isdecimal() else name + colon + port


@lru_cache(maxsize=16)
def _is_beyond_dns(host: bytes) -> bool:
    try:
        ip_address(_name(host).strip("[]"))
    except ValueError:
        return _name(host) == "localhost"
    return True
