"""Access control: the Host, Origin and token checks, and the headers of every response."""

import hashlib
import hmac
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trialrun._web.pages.document import SERVED_POLICY

_HEADERS = {
    "Content-Security-Policy": SERVED_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@dataclass
class AccessMiddleware:
    """Checks each request. The Host's port is ignored, so that SSH port forwarding works."""

    app: ASGIApp
    token: str | None
    names: Collection[str]  # the allowed host names, besides loopback
    exposed: bool  # it listens beyond loopback, so any of the machine's addresses may be used

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        answer = self._check_origin(request) or self._check_token(request) or self.app
        await answer(scope, receive, with_headers)

    def _check_origin(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._is_ours(host):
            return _refusal(
                f"This server does not answer to the name {host!r}. "
                "If that is its name, start it with --allow-host NAME."
            )
        writes = request.method not in ("GET", "HEAD")
        if (writes or origin) and origin not in (f"http://{host}", f"https://{host}"):
            return _refusal(f"This server answers only its own pages, not those of {origin!r}.")
        return None

    def _is_ours(self, host: str) -> bool:
        """Whether `host` names this server. Any other name may be a DNS rebinding attack."""
        with suppress(ValueError):
            name = ""
            if not set(host) & set("@/?#"):
                name = urlsplit(f"//{host}").hostname or ""
            if is_loopback(name) or name in self.names:
                return True
            return self.exposed and bool(ipaddress.ip_address(name))
        return False

    def _check_token(self, request: Request) -> Response | None:
        if self.token is None:
            return None
        # Cookies are shared between a host's ports, so each server's has a name of its own.
        cookie = f"trialrun-{hashlib.sha256(self.token.encode()).hexdigest()[:8]}"
        if self._matches(request.query_params.get("token", "")):
            rest = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
            target = "/" + quote(request.scope["path"].lstrip("/"))
            if rest:
                target += f"?{urlencode(rest)}"
            response = RedirectResponse(target, 303)
            response.set_cookie(cookie, self.token, httponly=True, samesite="lax")
            return response
        if self._matches(request.cookies.get(cookie, "")):
            return None
        return _refusal("This server needs its token. Open the address that it printed.")

    def _matches(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), str(self.token).encode())


def _refusal(message: str) -> Response:
    return PlainTextResponse(message, 403)
