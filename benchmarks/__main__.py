"""`python -m benchmarks [MODULE...]` prints one Markdown table. It needs Linux and an idle machine."""

import argparse
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import format_markdown


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name != "__main__"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help="Default: all.")
    modules = [import_module(f"benchmarks.{name}") for name in parser.parse_args().modules or names]
    results = []
    with tempfile.TemporaryDirectory(prefix="auricle-benchmarks-") as work_directory:
        for module in (module for module in modules if hasattr(module, "run_benchmarks")):
            for result in module.run_benchmarks(Path(work_directory)):
                print(result, file=sys.stderr)
                results.append(result)
    print(format_markdown(results))


main()
