"""Authentication, the Origin check, the request size limit and the response headers, for every route."""

import hmac
import os
import re
import secrets
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from auricle.core.errors import UsageError

TOKEN_VARIABLE = "AURICLE_TOKEN"
MAX_BODY_BYTES = 16_384
COOKIE_SECONDS = 400 * 86_400  # The longest that browsers accept.
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
LOGIN_PAGE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><title>auricle</title>
<h1>auricle</h1><p>Open the login link that <code>auricle serve</code> printed, or enter its token.
<form action="/login">
<label>Token <input name="token" type="password" required></label> <button>Log in</button></form>"""


def load_token(data_directory: Path) -> str:
    """Return $AURICLE_TOKEN, or else the token in `data_directory`, which is generated if there is none."""
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        path = data_directory / "token"
        path.touch(mode=0o600)
        if not (token := path.read_text("utf-8").strip()):
            path.write_text(token := secrets.token_urlsafe(24), "utf-8")
    if not re.fullmatch(r"[ -~]+", token):
        raise UsageError("The token must consist of printable ASCII characters, so that it fits in an HTTP header.")
    return token


class SecurityMiddleware:
    """Answers /login, and passes on only the requests that have the bearer token or the page's cookie."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        digest = hmac.new(token.encode(), b"cookie", "sha256").hexdigest()
        # Browsers share cookies between the ports of a host, so each service needs its own name.
        self._cookie_name, self._cookie_value = f"auricle_{digest[:8]}", digest[8:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        await (self._intercept_request(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if path == "/login":
            return self._log_in(request)
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        cookie = request.cookies.get(self._cookie_name, "")
        if not (_is_equal(credentials.strip(), self._token) if is_bearer else _is_equal(cookie, self._cookie_value)):
            if path == "/":
                return HTMLResponse(LOGIN_PAGE, 401)
            detail = "The token is missing or wrong. Open the login link, or send: Authorization: Bearer TOKEN"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        needs_origin = "origin" in headers or request.method not in ("GET", "HEAD")
        if not is_bearer and needs_origin and headers.get("origin", "").partition("://")[2] != headers.get("host"):
            return JSONResponse({"detail": "The Origin header does not match the Host header."}, 403)
        if "transfer-encoding" in headers:
            return JSONResponse({"detail": "A request body needs a Content-Length header."}, 411)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return JSONResponse({"detail": f"The request body exceeds the limit of {MAX_BODY_BYTES} bytes."}, 413)
        return None

    def _log_in(self, request: Request) -> Response:
        if not _is_equal(request.query_params.get("token", "").strip(), self._token):
            return HTMLResponse(f'{LOGIN_PAGE}<p role="alert">The token is wrong.', 401)
        response = RedirectResponse("/", 303)
        # With "strict", the cookie would be missing after a link in another site or app.
        response.set_cookie(
            self._cookie_name,
            self._cookie_value,
            COOKIE_SECONDS,
            httponly=True,
            samesite="lax",
            secure=request.scope["scheme"] == "https",
        )
        return response


def _is_equal(provided: str, expected: str) -> bool:
    return hmac.compare_digest(provided.encode(errors="replace"), expected.encode())
