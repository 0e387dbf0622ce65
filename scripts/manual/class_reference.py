"""The class reference, from the default model and the built-in class table."""

from rendering import format_code_list, format_table, join_paragraphs

import auricle
from auricle.core.classes import get_sound_class

INTRODUCTION = """# Sound classes

These are the bundled models' classes. The [model card](../model-card.md) has the accuracy of each, and
[`auricle learn`](../learning.md) adds others.

- Options such as `--classes`, `--keep` and `--remove` ignore case and punctuation, and also take a group's name.
  `desed` is the ten classes of DESED.
- The hierarchy is one level deep. A parent's raw score is at least that of each child, whether or not the child is
  selected. They share a calibration, and each is decoded from its own scores.
- `--classes PARENT` reports only the parent. `--keep PARENT` and `--remove PARENT` include its children.
- Clips that contain a *speech* class or one of its children are not saved by default.
- A model stores this metadata for its classes. Training and `learn` copy it from this table by exact name."""


def render_class_reference() -> str:
    rows = [
        [
            f"`{entry.name}`",
            f"`{entry.parent}`" if entry.parent else "",
            format_code_list(entry.groups),
            ", ".join(["speech"] * entry.is_speech + ["sustained"] * entry.is_sustained),
            f"`{entry.device_class}`",
            "; ".join(entry.audioset_labels),
        ]
        for entry in map(get_sound_class, sorted(auricle.load().classes))
    ]
    header = ["Class", "Parent", "Groups", "Properties", "Home Assistant device class", "AudioSet labels"]
    return join_paragraphs([INTRODUCTION, format_table(header, rows)])
