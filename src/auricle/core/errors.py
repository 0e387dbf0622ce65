"""Errors that a user can correct. Each message is one line that names the cause."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from auricle.core.redaction import redact_credentials

MIN_SUGGESTION_SIMILARITY = 0.66  # Accepts one transposition in three letters.
MIN_SUBSTRING_LENGTH = 3


class AuricleError(Exception):
    """The base class of auricle's errors. Credentials in the message are masked."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class InputError(AuricleError):
    """A file, table, stream or model is unusable. The command exits with status 1."""


class UsageError(AuricleError, ValueError):
    """An argument is invalid. The command exits with status 2."""


def create_unknown_choice_error(kind: str, value: str, choices: Iterable[str]) -> UsageError:
    """Create the error for a `value` outside `choices`, with a suggestion if it looks like a typing error."""
    choices = list(dict.fromkeys(choices))
    choice_by_key = {_get_match_key(choice): choice for choice in reversed(choices)}
    key = _find_similar_key(_get_match_key(value), choice_by_key)
    suggestion = f" Did you mean {choice_by_key[key]!r}?" if key else ""
    return UsageError(f"Unknown {kind} {value!r}.{suggestion} Choose from: {', '.join(choices)}.")


def _get_match_key(name: str) -> str:
    """Drop a dotted prefix: the keys of one table share it, so it would make them all similar."""
    return name.casefold().rpartition(".")[2]


def _find_similar_key(key: str, candidates: Collection[str]) -> str | None:
    # A typing error rarely changes the first letter, whereas different words often rhyme: "Crying" and "Frying".
    same_initial = [candidate for candidate in candidates if candidate[:1] == key[:1]]
    matches = get_close_matches(key, same_initial, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    if not matches and len(key) >= MIN_SUBSTRING_LENGTH:
        matches = [candidate for candidate in candidates if key in candidate]
    return min(matches, key=len, default=None)
