"""Reads a source in a child process. Microphones need this to coexist, because a device rescan stops all streams."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress

from auricle.core.errors import InputError
from auricle.live.sources.base import Blocks, DropoutError, Source


class SubprocessSource(Source):
    """Starts a process for each connection. The state of `source` returns with its error, for the next one."""

    def __init__(self, source: Source) -> None:
        self.name, self.is_live, self._source = source.name, source.is_live, source

    def read_blocks(self) -> Blocks:
        command = [sys.executable, "-P", "-m", __name__]
        # In its own session, the child does not receive the terminal's Ctrl-C before the parent has stopped reading.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as child:
            assert child.stdin and child.stdout
            try:
                pickle.dump(self._source, child.stdin)
                child.stdin.close()
                while not isinstance(item := pickle.load(child.stdout), tuple):
                    yield item
            except (EOFError, OSError, pickle.UnpicklingError):
                raise DropoutError("its capture process ended") from None
            finally:
                child.kill()
        self._source, error = item
        if error:
            raise error


def _forward_blocks() -> None:
    source, error = pickle.load(sys.stdin.buffer), None
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as pipe:  # The pipe breaks if the parent is killed.
        os.dup2(2, 1)  # Audio drivers may print.
        try:
            for block in source.read_blocks():
                pickle.dump(block, pipe)
                pipe.flush()
        except InputError as input_error:
            error = input_error
        pickle.dump((source, error), pipe)


if __name__ == "__main__":
    _forward_blocks()
