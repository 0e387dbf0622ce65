from pathlib import Path

import pytest

from auricle import UsageError, audio


@pytest.mark.parametrize("convert", [str, Path])
@pytest.mark.parametrize("function", [audio.find_audio, audio.read_audio])
def test_url_is_rejected_without_its_password(function, convert):
    with pytest.raises(UsageError, match="auricle listen") as error:
        function(convert("http://user:secret9@127.0.0.1:9/a.wav"))
    assert "secret9" not in str(error.value)


def test_natural_order_compares_numbers_and_ignores_case(tmp_path):
    names = ["day2/a.wav", "day10/a.wav", "rec1.wav", "Rec2.wav", "rec10.wav"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(audio.find_audio(tmp_path, natural_order=True)) == names
    assert list(audio.find_audio(tmp_path)) == sorted(names)


def test_output_stems_are_unique_and_stay_inside_their_directory():
    names = ["...flac", "a/..wav", "b.wav", "B.flac", "c.d.wav"]
    assert list(audio.get_output_stems(names).values()) == ["...flac", "a/..wav", "b.wav", "B.flac", "c.d"]
