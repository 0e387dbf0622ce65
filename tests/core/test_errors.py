from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auricle.cli import COMMANDS
from auricle.core.errors import InputError, create_unknown_choice_error
from auricle.core.redaction import redact_credentials

CLASSES = ["Speech", "Dog", "Cat", "Frying", "Cooking", "Vacuum_cleaner", "Alarm_bell_ringing"]
URL = "http://ann:hunter9@127.0.0.1:9/a.wav"


@pytest.mark.parametrize(
    ("value", "expected"),
    [("Fryng", "Frying"), ("Dgo", "Dog"), ("speach", "Speech"), ("vacuum", "Vacuum_cleaner"), ("peech", "Speech")],
)
def test_typing_error_gets_suggestion(value, expected):
    assert f"Did you mean {expected!r}?" in str(create_unknown_choice_error("class", value, CLASSES))


@pytest.mark.parametrize("value", ["Crying", "Drying", "Frog", "Rat", "Snoring", ""])
def test_different_word_gets_no_suggestion(value):
    message = str(create_unknown_choice_error("class", value, CLASSES))
    assert message == f"Unknown class {value!r}. Choose from: {', '.join(CLASSES)}."


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"Can't open '{URL}'.", "Can't open 'http://ann:***@127.0.0.1:9/a.wav'."),
        (f"{Path(URL)}: No such file", "http:/ann:***@127.0.0.1:9/a.wav: No such file"),
        ("rtsp://ann:p@ss/w#rd@camera/1", "rtsp://ann:***@camera/1"),
        ("http://camera/a?user=ann&password=hunter9&b=1", "http://camera/a?user=ann&password=***&b=1"),
    ],
)
def test_error_message_masks_password(message, expected):
    assert str(InputError(message)) == expected


@pytest.mark.parametrize("message", ["mqtt://ann@broker:1883", "SCHEME://USER:PASSWORD@HOST", "C:/12:30@home.wav"])
def test_message_without_password_is_unchanged(message):
    assert redact_credentials(message) == message


@settings(derandomize=True, max_examples=200)
@given(st.text("ab @:/#%'\\é", max_size=6), st.sampled_from(["rtsp://", "--mqtt=mqtt://", ""]))
def test_password_of_argument_is_masked(characters, prefix):
    argument = f"{prefix}ann:hunter{characters}secret@camera/1"
    for quoted in (argument, repr(argument), str(Path(argument))):
        message = redact_credentials(f"Invalid value {quoted}.", [argument])
        assert "hunter" not in message
        assert "secret" not in message


@pytest.mark.parametrize("url", [URL, "rtsp://ann:my hunter9@127.0.0.1:9/a"])
@pytest.mark.parametrize(
    "arguments",
    [
        "URL",
        "detect URL",
        "detect a.wav --model URL",
        "detect a.wav -o URL",
        "detect a.wav --threads URL",
        "separate URL -o out",
        "separate a.wav -o URL",
        "listen a.wav URL",
        "listen --step URL",
        "learn URL -o model.auricle",
        "evaluate URL URL",
        "synth URL -o out",
        "data check URL",
        *(f"{command} --unknown=URL" for command in COMMANDS if command not in ("train", "sweep")),
    ],
)
def test_command_output_has_no_password(cli, tmp_path, monkeypatch, arguments, url):
    monkeypatch.chdir(tmp_path)
    result = cli(*(argument.replace("URL", url) for argument in arguments.split()))
    assert result.status in (1, 2)
    assert result.err
    assert "hunter9" not in result.out + result.err
    assert not list(tmp_path.iterdir())
