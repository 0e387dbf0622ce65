"""`auricle synth`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auricle.cli.console import print_message, show_progress_bar


def command(
    bank: Annotated[
        Path, Argument(help="A directory with foreground/<class>/, and optionally background/, other/ and rir/.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A new or empty directory for the scenes and their labels.")],
    count: Annotated[int, Option(min=1, help="The number of scenes.")] = 100,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same scenes.")] = 0,
    seconds: Annotated[float, Option(help="The length of each scene.")] = 10,
    stems: Annotated[bool, Option("--stems", metavar="", help="Also write a stem for each class.")] = False,
    events: Annotated[tuple[int, int], Option(metavar="MIN MAX", help="Foreground sounds in a scene.")] = (1, 4),
    others: Annotated[tuple[int, int], Option(metavar="MIN MAX", help="Non-target sounds in a scene.")] = (0, 2),
    snr: Annotated[tuple[float, float], Option(metavar="MIN MAX", help="dB over the background.")] = (6, 30),
    pitch: Annotated[float, Option(min=0, max=12, help="The maximum pitch shift, in semitones.")] = 3,
    reverb: Annotated[float, Option(min=0, max=1, help="The probability that a scene is reverberated.")] = 0.5,
) -> None:
    """Mix soundscapes with time-stamped labels from a bank of isolated sounds."""
    from auricle.data.mixer import MixerSettings
    from auricle.data.synth import synth

    settings = MixerSettings.from_user_values(events=events, others=others, snr=snr, semitones=pitch, reverb=reverb)
    with show_progress_bar("Mixing") as progress:
        labels = synth(
            bank, output, count, seed=seed, seconds=seconds, stems=stems, settings=settings, progress=progress
        )
    print_message(f"Wrote {count} scenes with {sum(map(len, labels.values()))} events to {output}.")
