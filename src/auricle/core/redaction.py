"""Removal of credentials from messages."""

import os
import re
from collections.abc import Iterable

MASK = "***"
# `pathlib` collapses "://" to ":/". A one-letter scheme is a Windows drive.
_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]{1,30}:/{1,2}"
_URL = re.compile(rf"(?P<scheme>{_SCHEME})(?P<rest>\S+)")
_SECRET_PARAMETER = re.compile(r"(?i)((?:pass(?:word|wd)?|pwd|token|secret|key|auth|sig(?:nature)?)=)[^&\s]*[^&\s'\")]")
_LOGIN = re.compile(rf"(?:{_SCHEME}|(?![a-zA-Z]:[/\\]))[^\s/:]*:(?!//)(?P<password>.+)@", re.DOTALL)


def is_url(location: str | os.PathLike[str]) -> bool:
    return re.match(_SCHEME, os.fspath(location)) is not None and not os.path.lexists(location)


def redact_credentials(message: str, arguments: Iterable[str] = ()) -> str:
    """Mask the password and the secret query parameters of each URL in `message`.

    `arguments` are the strings that the message may quote. They delimit passwords that contain whitespace, and
    those of addresses without a scheme.
    """
    for argument in arguments:
        if (login := _LOGIN.search(argument)) and not os.path.lexists(argument):
            password = login["password"]
            for spelling in (password, repr(password)[1:-1], re.sub("/+", "/", password)):
                message = message.replace(f":{spelling}@", f":{MASK}@")
    return _URL.sub(_redact_url, message)


def _redact_url(url: re.Match[str]) -> str:
    login, separator, location = url["rest"].rpartition("@")
    user, _, password = login.partition(":")
    if password not in ("", "PASSWORD"):  # The placeholder in messages that describe the syntax.
        login = f"{user}:{MASK}"
    return url["scheme"] + login + separator + _SECRET_PARAMETER.sub(rf"\1{MASK}", location)
