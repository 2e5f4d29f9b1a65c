"""A server on a thread of its own."""

import errno
import secrets
import socket
import threading
import time
from collections.abc import Iterable

import uvicorn

from trialrun._errors import TrialrunError, UsageError
from trialrun._web.server.app import Site
from trialrun._web.server.guard import AccessMiddleware, is_loopback

PORTS = (*range(8300, 8320), 0)  # tried in turn; 0 lets the system choose
_LONGEST_POLL = 15  # seconds between a page's requests; on a busy machine it asks less often


class Server:
    """It accepts connections from the moment that it is made."""

    def __init__(
        self, site: Site, host: str, port: int | None, token: bool, names: Iterable[str] = ()
    ) -> None:
        self.site = site
        listener = _listen(host, port)
        address, self.port = listener.getsockname()[:2]
        exposed = not is_loopback(address)
        names = {name.lower() for name in names}
        # An extra host name implies a proxy that admits others, so it requires a token too.
        self.token: str | None = None
        if token or exposed or names:
            self.token = secrets.token_urlsafe(24)
        self.host = host
        if address in ("0.0.0.0", "::"):
            self.host = socket.gethostname()
        guard = AccessMiddleware(site.app, self.token, {*names, self.host.lower()}, exposed)
        config = uvicorn.Config(
            guard,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="trialrun-ui", daemon=True
        )
        self._thread.start()

    def url(self, path: str = "/") -> str:
        host = self.host
        if ":" in host:  # an IPv6 address
            host = f"[{host}]"
        url = f"http://{host}:{self.port}{path}"
        if not self.token:
            return url
        separator = "&" if "?" in path else "?"
        return f"{url}{separator}token={self.token}"

    def wait(self) -> None:
        while self._thread.is_alive():
            time.sleep(0.5)

    def stop(self) -> None:
        """Stop the server, once a live page has had time to fetch the run's end."""
        deadline = time.monotonic() + _LONGEST_POLL
        while time.monotonic() < min(deadline, self.site.followed_at + _LONGEST_POLL):
            time.sleep(0.05)
        self._server.should_exit = True
        self._thread.join(3)


def _listen(host: str, port: int | None) -> socket.socket:
    if port is not None and (type(port) is not int or not 0 <= port < 2**16):
        raise UsageError(f"a port is a whole number from 0 to 65535, got {port!r}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    ports = PORTS if port is None else (port,)
    for each in ports:
        try:
            listener = socket.create_server((host, each), family=family)
        except (OSError, TypeError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise UsageError(
                    f"cannot listen on {host!r}, port {each}: {getattr(error, 'strerror', error)}. "
                    "Give an address of this machine, and a port above 1023."
                ) from None
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise TrialrunError(f"port {port} is in use. Give another, or none to take the first free one.")
