"""Runs the manual's examples. CONTRIBUTING.md describes the markers that precede a code block."""

import ast
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

import auricle
from auricle.cli import COMMANDS, _build_app

from .example_inputs import write_example_inputs

REPOSITORY = Path(__file__).parents[2]
PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(
    r"(?:<!-- (?P<marker>not run|file): (?P<value>[^\n]+?) -->\s*)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
SHELL_SYNTAX = re.compile(r"[|&;<>$*?]")


@dataclass
class CodeBlock:
    language: str
    code: str
    marker: str | None
    marker_value: str | None


def read_code_blocks(page):
    matches = CODE_BLOCK.finditer(page.read_text("utf-8"))
    return [CodeBlock(m["language"], textwrap.dedent(m["code"]), m["marker"], m["value"]) for m in matches]


def split_command_lines(code):
    return [line for line in code.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


def extract_auricle_arguments(line):
    """Yield the arguments of each `auricle` command in a shell line, including `python -m auricle`."""
    lexer = shlex.shlex(re.sub(r"\s\d>", " >", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in [*lexer, ";"]:
        if word.strip("();<>|&"):
            words.append(word)
            continue
        for index, name in enumerate(words):
            is_command = words[index - 1] == "-m" or all("=" in prefix for prefix in words[:index])
            if is_command and (name == "auricle" or name.endswith("bin/auricle")):
                yield words[index + 1 :]
        words = []


def parse_arguments(arguments):
    """Parse `arguments` as the command line does, without running the command."""
    command = typer.main.get_command(_build_app(arguments[:1] if arguments[0] in COMMANDS else COMMANDS))
    while arguments and arguments[0] in getattr(command, "commands", ()):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert not (hasattr(command, "commands") and not arguments[0].startswith("-")), f"no command {arguments[0]}"
    with suppress(typer.Exit):  # Raised by --help and --version.
        command.make_context("auricle", arguments)


def check_python_names(code):
    """Check that the imported names and `auricle.NAME` exist, and accept the keywords that `code` passes."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("auricle"):
            exec(ast.unparse(node), {})
        if isinstance(node, ast.Call) and re.fullmatch(r"auricle\.\w+", ast.unparse(node.func)):
            keywords = [keyword.arg for keyword in node.keywords if keyword.arg]
            inspect.signature(getattr(auricle, node.func.attr)).bind_partial(*node.args, **dict.fromkeys(keywords))


def run_command_line(line, cli):
    words = shlex.split(line, comments=True)
    if words[0] == "auricle" and not SHELL_SYNTAX.search(line.partition(" #")[0]):
        result = cli(*words[1:])  # In this process, which saves the start-up time.
        assert result.status == 0, f"{line}\n{result.err}"
    else:
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", line], env=environment, check=True, timeout=300)


@pytest.fixture(scope="session")
def example_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("example_inputs")
    write_example_inputs(directory)
    return directory


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page)], ids=lambda page: page.stem)
def test_page_examples(page, example_inputs, tmp_path, monkeypatch, cli):
    directory = shutil.copytree(example_inputs, tmp_path / "examples")
    monkeypatch.chdir(directory)
    monkeypatch.syspath_prepend(directory)
    namespace = {"__name__": "example"}
    for block in read_code_blocks(page):
        assert block.language, f"{page.name}: a code block has no language:\n{block.code}"
        if block.marker == "file":
            Path(block.marker_value).parent.mkdir(parents=True, exist_ok=True)
            Path(block.marker_value).write_text(block.code, "utf-8")
        elif block.language == "python":
            check_python_names(block.code)
            if not block.marker:
                exec(compile(block.code, page.name, "exec"), namespace)
        elif block.language == "sh":
            for line in split_command_lines(block.code):
                for arguments in extract_auricle_arguments(line):
                    parse_arguments(arguments)
                if not block.marker:
                    run_command_line(line, cli)


@pytest.mark.parametrize(
    "line",
    [
        "auricle detect a.wav --no-such-option",
        "auricle no-such-command",
        "auricle data no-such-command",
        "arecord | auricle listen --no-such-option",
        "torchrun -m auricle train crnn --steps many --data d -o run",
    ],
)
def test_invalid_command_line_is_rejected(line):
    [arguments] = extract_auricle_arguments(line)
    with pytest.raises((typer.TyperException, AssertionError)):
        parse_arguments(arguments)


def test_unknown_python_keyword_is_rejected():
    with pytest.raises(TypeError):
        check_python_names("auricle.load(no_such_keyword=1)")
