"""The migration of model files from format 1 to format 2.

Keys and part names are literals here, because they describe stored files and must not follow later renames.
"""

from typing import Any

from auricle.core.classes import get_sound_class

RENAMED_KEYS = {"learned_classes": "learned_class_count"}
RENAMED_PARTS = {"ordinary.bin": "background.bin"}


def migrate_format_1(description: dict[str, Any], parts: dict[str, bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the format 2 description and parts of a format 1 model. Its scores and stems are unchanged."""
    description = {RENAMED_KEYS.get(key, key): value for key, value in description.items()}
    classes = description.get("classes", [])
    # Format 1 has no class hierarchy, and adding one would change the scores of the parent classes.
    description["sound_classes"] = [
        get_sound_class(name).model_dump(mode="json") | {"parent": None} for name in classes
    ]
    if learned_count := description.get("learned_class_count"):
        description["learned_heads"] = [{"label": name, "effect": "raise"} for name in classes[-learned_count:]]
    return description, {RENAMED_PARTS.get(name, name): content for name, content in parts.items()}
