"""Conversion of user-supplied names for use in MQTT topics, identifiers and file names."""

import re
import unicodedata
import zlib


def make_safe_name(name: str) -> str:
    """Restrict `name` to ASCII letters, digits, `_` and `-`. A checksum suffix keeps non-Latin names distinct."""
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    safe_name = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_")
    if safe_name and unaccented.isascii():
        return safe_name
    return f"{safe_name}_{zlib.crc32(unaccented.encode(errors='replace')):08x}".lstrip("_")
