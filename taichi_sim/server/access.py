"""Who gets in, and the page that a browser gets."""

import base64
import hashlib
import secrets
from http import HTTPStatus
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

MAX_CLIENTS = 32


class Gate:
    """Nothing passes without the token, so a page of another origin gets nothing either."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.ticket: str | None = secrets.token_urlsafe()
        """It leads to the token once. A browser is started with it, since other users of a
        machine can read a command line."""
        page, script = (
            files(__package__).joinpath(each).read_text("utf-8")
            for each in ("page.html", "page.js")
        )
        self._page = page.replace("<script></script>", f"<script>{script}</script>")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        self._policy = (
            f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
            "connect-src 'self'; img-src data:; frame-ancestors 'none'"
        )

    def answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """Returns the HTTP response, or None to go on with the WebSocket handshake."""
        query = parse_qs(urlsplit(request.path).query)
        if _matches(query.get("ticket"), self.ticket):
            self.ticket, response = None, connection.respond(HTTPStatus.SEE_OTHER, "")
            response.headers["Location"] = f"/?token={self.token}"
        elif not _matches(query.get("token"), self.token):
            text = "This needs the token: use the whole address that the server printed.\n"
            response = connection.respond(HTTPStatus.FORBIDDEN, text)
        elif "Upgrade" not in request.headers:
            response = connection.respond(HTTPStatus.OK, self._page)
            del response.headers["Content-Type"]
            response.headers["Content-Type"] = "text/html; charset=utf-8"
        elif len(connection.server.connections) >= MAX_CLIENTS:
            text = f"The server has {MAX_CLIENTS} clients already.\n"
            response = connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, text)
        else:
            return None
        response.headers["Content-Security-Policy"] = self._policy
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers["Cache-Control"] = "no-store"
        return response


def _matches(given: list[str] | None, secret: str | None) -> bool:
    return bool(given and secret and secrets.compare_digest(given[0].encode(), secret.encode()))
