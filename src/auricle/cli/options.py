"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

InputsArgument = Annotated[
    list[str], Argument(metavar="INPUT", help="Audio or video files, or directories that contain them.")
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", metavar="", help="Replace any existing file at an output path, except an input.")
]
ModelsOption = Annotated[
    list[str] | None,
    Option("--model", metavar="M", help="default, large, a model file or a run. Repeat it to form an ensemble."),
]
ClassesOption = Annotated[
    list[str] | None, Option("--classes", metavar="A,B", help="Detect only these classes, such as Dog,Cat.")
]
ChannelOption = Annotated[
    int | None, Option("--channel", metavar="N", help="Use only this channel. 1 is the first, or left.")
]
ThreadsOption = Annotated[
    int | None, Option("--threads", metavar="N", help="The number of CPU cores to use. Default: all.")
]
JsonOption = Annotated[bool, Option("--json", metavar="", help="Print the result as JSON.")]
