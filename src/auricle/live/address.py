"""URLs of streams and brokers, with credentials that are never displayed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from auricle.core.errors import UsageError


@dataclass(frozen=True, slots=True)
class Address:
    """A parsed URL. `str()` gives only the scheme, host and port, because cameras also put secrets in the path."""

    scheme: str
    host: str
    port: int | None
    password_variable: str
    user: str = ""
    password: str = field(default="", repr=False)
    path: str = field(default="", repr=False)

    @classmethod
    def parse_url(cls, url: str, schemes: Sequence[str], password_variable: str) -> "Address":
        """Parse `url`, whose password is percent-encoded, literal, or in the environment's `password_variable`."""
        scheme, _, remainder = url.strip().partition("://")
        if scheme.lower() not in schemes:
            raise UsageError(f"The address must begin with one of: {', '.join(f'{name}://' for name in schemes)}")
        credentials, _, location = remainder.rpartition("@")
        user, _, password = credentials.partition(":")
        if "/" in credentials or "?" in user:
            raise UsageError("The address is ambiguous: write a / in its password as %2F, and an @ in its path as %40.")
        host, port, path = _split_location(location)
        password = _decode_percent_escapes(password) or os.environ.get(password_variable, "")
        return cls(scheme.lower(), host, port, password_variable, _decode_percent_escapes(user), password, path)

    def __str__(self) -> str:
        return f"{self.scheme}://{self._host_and_port}"

    @property
    def secret_url(self) -> str:
        credentials = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@" if self.user else ""
        return f"{self.scheme}://{credentials}{self._host_and_port}{self.path}"

    def describe_login_failure(self) -> str:
        if not self.user:
            return f"it needs a login. Put the user name and @ before the host, and set {self.password_variable}"
        if not self.password:
            return f"it refused a login without a password. Set {self.password_variable}"
        if self.password == os.environ.get(self.password_variable):
            return f"it refused the login with the password in {self.password_variable}"
        return (
            "it refused the login. A password in the address is percent-decoded; "
            f"one in {self.password_variable} is used literally"
        )

    @property
    def _host_and_port(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def _split_location(location: str) -> tuple[str, int | None, str]:
    try:
        parts = urlsplit(f"//{location}")
        if parts.hostname and parts.hostname.encode("idna"):
            return parts.hostname, parts.port, location.removeprefix(parts.netloc)
    except ValueError:
        pass  # Its message contains the address.
    raise UsageError("The address has no valid host and port, as in rtsp://camera.local:554/stream.")


def _decode_percent_escapes(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # The % is literal, as in "100%beef".
        return text
