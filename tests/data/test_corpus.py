import logging
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from tone_model import generate_tones

import auricle
import auricle.audio
from auricle.core.errors import InputError, UsageError
from auricle.core.events import Event
from auricle.data.bank import Bank
from auricle.data.batches import Batches
from auricle.data.check import check
from auricle.data.corpus import open_corpus
from auricle.data.fingerprint import compute_data_fingerprint
from auricle.data.settings import DataSettings
from auricle.data.store import AudioStore
from auricle.training.self_training import add_self_labels

STRONG_HEADER = "filename\tonset\toffset\tevent_label\n"
WEAK_HEADER = "filename\tevent_labels\n"
SMALL_SETTINGS = DataSettings(clip_seconds=1, strong=2, weak=2, unlabelled=3, self_labelled=2, validation_scenes=4)


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level(logging.INFO)


def write_files(directory, files):
    """`files` maps a name to a table's text or to tone arguments. Each recording has its own noise level."""
    for index, (name, content) in enumerate(files.items()):
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, newline="")
        else:
            soundfile.write(path, generate_tones(*content, noise_level=1e-3 * (1 + index / 50)), 16_000)
    return directory


def list_clip_names(*splits):
    return sorted(clip.name for split in splits for clip in split)


@pytest.fixture
def data_directory(tmp_path):
    files = {f"s{n}.wav": (1, ("Dog", 0.25, 0.5)) for n in range(10)}
    files |= {f"w{n}.wav": (1, ("Cat", 0.25, 0.5)) for n in range(10)}
    files |= {f"u{n}.wav": (1, ("Cat", 0.5, 0.9)) for n in range(12)}
    files["strong.tsv"] = STRONG_HEADER + "".join(f"s{n}.wav\t0.25\t0.5\tDog\n" for n in range(10))
    files["weak.tsv"] = WEAK_HEADER + "".join(f"w{n}.wav\tCat\n" for n in range(10))
    return write_files(tmp_path / "data", files)


def test_tables_give_classes_and_disjoint_splits(data_directory):
    corpus = open_corpus(data_directory, SMALL_SETTINGS)
    assert corpus.classes == ("Cat", "Dog")
    splits = corpus.strong, corpus.strong_validation, corpus.weak, corpus.weak_validation, corpus.unlabelled
    assert list(map(len, splits)) == [9, 1, 9, 1, 12]
    assert len(set(list_clip_names(*splits))) == 32


def test_batch_targets_match_rows(data_directory):
    batches = Batches(open_corpus(data_directory, SMALL_SETTINGS), SMALL_SETTINGS)
    batch = batches(0)
    assert batches.steps_per_epoch == 4
    assert batch["audio"].shape == (7, 15 * 1024)
    assert np.flatnonzero(batch["frames"][0, :, 1]).tolist() == [3, 4, 5, 6, 7]  # 0.25 s is frame 3.9; 0.5 s is 7.8.
    assert not batch["frames"][..., 0].any()
    assert batch["tags"].tolist() == [[0, 1], [0, 1], [1, 0], [1, 0]]
    assert batch["known"].all()


def test_batches_depend_only_on_seed_step_and_rank(data_directory):
    first = Batches(open_corpus(data_directory, SMALL_SETTINGS), SMALL_SETTINGS)
    expected = [first(step)["audio"] for step in range(6)]
    resumed = pickle.loads(pickle.dumps(Batches(open_corpus(data_directory, SMALL_SETTINGS), SMALL_SETTINGS)))
    for step in (5, 3):
        np.testing.assert_array_equal(resumed(step)["audio"], expected[step])
    assert not np.array_equal(expected[0], expected[4])
    assert not np.array_equal(
        Batches(open_corpus(data_directory, SMALL_SETTINGS), SMALL_SETTINGS, seed=1)(0)["audio"], expected[0]
    )


def test_ranks_get_disjoint_clips(data_directory):
    ranks = [
        Batches(open_corpus(data_directory, SMALL_SETTINGS), SMALL_SETTINGS, rank=rank, processes=2)
        for rank in range(2)
    ]
    assert [batches.steps_per_epoch for batches in ranks] == [2, 2]
    for epoch in range(3):
        batches = [rank(2 * epoch + step) for rank in ranks for step in range(2)]
        assert len({row.tobytes() for batch in batches for row in batch["audio"]}) == 4 * 7
        assert all(np.array_equal(batch["tags"], batches[0]["tags"]) for batch in batches)


@pytest.mark.parametrize(("removed_pattern", "rows"), [("w*", (2, 0, 3)), ("u*", (2, 2, 0)), ("s*", (0, 2, 3))])
def test_empty_split_contributes_no_rows(data_directory, removed_pattern, rows):
    for path in data_directory.glob(removed_pattern):
        path.unlink()
    batches = Batches(open_corpus(data_directory, SMALL_SETTINGS), SMALL_SETTINGS)
    assert (batches.strong, batches.weak, batches.unlabelled) == rows
    assert [len(array) for array in batches(0).values()] == [sum(rows), rows[0], sum(rows[:2]), sum(rows[:2])]


def test_absent_and_unreadable_audio_is_counted(data_directory, caplog, cli):
    (data_directory / "s1.wav").unlink()
    (data_directory / "s2.wav").write_bytes(b"")
    corpus = open_corpus(data_directory, SMALL_SETTINGS)
    assert "strong: 2 of 10 recordings are absent or unreadable: s1.wav, s2.wav" in caplog.text
    assert (corpus.strong_validation.coverage, corpus.weak_validation.coverage) == (0.8, 1)
    strong = check(data_directory).parts[0]
    assert (strong.present, strong.absent, strong.unreadable) == (8, ["s1.wav"], ["s2.wav"])
    result = cli("data", "check", data_directory)
    assert result.status == 1
    assert ["strong", "train", "10", "8", "1", "1", "0.00"] in [line.split() for line in result.out.splitlines()]


def test_long_recording_clips_keep_events_aligned(tmp_path):
    events = [("Dog", start + 0.3, start + 0.9) for start in np.arange(0, 29, 1.7)]
    track = "".join(f"{onset}\t{offset}\t{label}\n" for label, onset, offset in events)
    corpus = open_corpus(write_files(tmp_path, {"test day.flac": (30, *events), "test day.txt": track}), SMALL_SETTINGS)
    assert len(corpus.strong) == 27
    assert list_clip_names(corpus.strong_validation) == [f"test day.flac@{second}.000" for second in (27, 28, 29)]
    rng = np.random.default_rng(0)
    training_clips = [corpus.strong.get_clip(index, rng) for index in range(27) for _ in range(4)]
    assert max(float(clip.name.split("@")[1]) for clip in training_clips) <= 26
    assert len({clip.name for clip in training_clips}) > 90
    for clip in [*training_clips, *corpus.strong_validation]:
        expected = generate_tones(1, *((event.label, event.onset, event.offset) for event in clip.events))
        assert clip.audio @ clip.audio == pytest.approx(expected @ expected, abs=0.5)


def test_tables_match_audio_by_directory(tmp_path, caplog):
    files = {f"audio/{purpose}/{n}.flac": (1,) for purpose in ("train", "validation", "test") for n in range(3)}
    files["labels/train.csv"] = (
        "\ufeffMy labels\r\nFile;Start;End;Label\r\n0.wav;0,1;0,5;Running water\r\n\r\n"
        "1.wav;0,2;0,5;running_water\r\n2.wav;0,2;0,5;Running water\r\n"
    )
    files["labels/validation.tsv"] = STRONG_HEADER + "0.wav\t0.3\t0.4\tRUNNING WATER\n0.wav\t0\t1\tOwl\n1.wav\t\t\t\n"
    files["audio/test/labels.tsv"] = STRONG_HEADER + "2.flac\t0.5\t0.6\tRunning water\n"
    files["README.txt"] = "Recorded in the kitchen."
    corpus = open_corpus(write_files(tmp_path, files), SMALL_SETTINGS)
    assert corpus.classes == ("Running water",)
    assert list_clip_names(corpus.strong) == [f"audio/train/{n}.flac" for n in range(3)]
    assert [clip.events for clip in corpus.strong_validation] == [[Event("Running water", 0.3, 0.4)], []]
    assert list_clip_names(corpus.tests["strong_test"]) == ["audio/test/2.flac"]
    assert not corpus.unlabelled
    assert "no training table has them: Owl" in caplog.text


def test_label_tracks_may_be_empty_or_have_point_labels(tmp_path):
    files = {f"audio/{name}.wav": (1,) for name in "abc"}
    files |= {"labels/a.txt": "", "labels/b.txt": "0.5\t0.5\tClick\n", "labels/c.txt": "0.5\t0.75\tClick\n"}
    corpus = open_corpus(write_files(tmp_path, files), SMALL_SETTINGS)
    events = {clip.name: clip.events for clip in (*corpus.strong, *corpus.strong_validation)}
    assert events == {"audio/a.wav": []} | {f"audio/{name}.wav": [Event("Click", 0.5, 0.75)] for name in "bc"}


def test_validation_recordings_are_excluded_from_training(data_directory):
    write_files(data_directory, {"validation.tsv": STRONG_HEADER + "s0.wav\t0.25\t0.5\tDog\nw0.wav\t0.25\t0.5\tCat\n"})
    corpus = open_corpus(data_directory, SMALL_SETTINGS)
    assert list_clip_names(corpus.strong_validation) == ["s0.wav", "w0.wav"]
    assert not {"s0.wav", "w0.wav"} & set(list_clip_names(corpus.strong, corpus.weak, corpus.unlabelled))


def test_overlapping_tables_are_merged_with_warning(data_directory, caplog):
    write_files(data_directory, {"s0.txt": "0.6\t0.9\tCat\n", "scores/s0.tsv": "onset\toffset\tDog\n0\t1\t0.5\n"})
    (strong,) = (part for part in auricle.check(data_directory).parts if part.name == "strong")
    assert (strong.present, strong.absent, strong.recordings) == (10, [], {"Cat": 1, "Dog": 10})
    assert "merged: s0.txt, strong.tsv" in caplog.text and "scores/s0.tsv" in caplog.text


def test_read_events_merges_tracks_and_tables(tmp_path):
    write_files(tmp_path, {"tracks/a.txt": "1\t2\tCat\n", "b.txt": "", "all.tsv": STRONG_HEADER + "a.wav\t3\t4\tDog\n"})
    assert auricle.read_events(tmp_path) == {"a.wav": [Event("Dog", 3, 4), Event("Cat", 1, 2)], "b.txt": []}


def test_check_warns_about_times_in_milliseconds(tmp_path, caplog):
    auricle.check(write_files(tmp_path, {"a.wav": (1,), "a.txt": "250\t500\tDog\n"}))
    assert "Are the times in seconds?" in caplog.text


def test_manifest_names_are_normalized_and_unmatched_rows_are_logged(tmp_path, caplog):
    rows = "path\tgroup\tunsure\nforeground\\Tu\u0308r\\a.WAV\tdoor\tdog, dgo\nforeground/Dog/gone.wav\t\t\n"
    write_files(tmp_path, {"foreground/T\u00fcr/a.wav": (1,), "foreground/Dog/a.wav": (1,), "manifest.tsv": rows})
    (door,) = Bank.from_directory(tmp_path).foreground["T\u00fcr"].recordings
    assert (door.group, door.unsure) == ("door", {"Dog"})
    assert "gone.wav" in caplog.text and "dgo" in caplog.text


def test_hold_out_is_stratified_by_class(data_directory):
    files = {f"{name}.wav": (1,) for name in ("owl1", "owl2", "fox")}
    corpus = open_corpus(
        write_files(
            data_directory, files | {"rare.tsv": WEAK_HEADER + "owl1.wav\tOwl,Cat\nowl2.wav\tOwl\nfox.wav\tFox\n"}
        ),
        SMALL_SETTINGS,
    )
    assert {tag for clip in corpus.weak for tag in clip.tags} == {"Cat", "Fox", "Owl"}
    assert {tag for clip in corpus.weak_validation for tag in clip.tags} == {"Cat", "Owl"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.wav": (1,)}, "no .*table|no labelled audio"),
        ({"a.tsv": STRONG_HEADER + "a.wav\t0\t1\tDog\n"}, "no labelled audio"),
        ({"a.wav": (1,), "a.tsv": STRONG_HEADER + "a.wav\t0\t1\tDog\n"}, "too little audio"),
        ({"a.wav": (1,), "a.tsv": STRONG_HEADER + "a.wav\t1\t0\tDog\n"}, "line 2"),
        ({"a.wav": (1,), "a.tsv": "filename\tonset\toffset\tlable\na.wav\t0\t1\tDog\n"}, "event_label"),
    ],
)
def test_invalid_data_raises_input_error(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_corpus(write_files(tmp_path, files), SMALL_SETTINGS)


def test_batches_do_not_load_whole_recordings(tmp_path):
    files = {f"{n}.wav": (120,) for n in range(3)} | {"weak.tsv": WEAK_HEADER + "0.wav\tDog\n1.wav\tDog\n"}
    open_corpus(write_files(tmp_path, files), SMALL_SETTINGS)
    tracemalloc.start()
    batches = Batches(open_corpus(tmp_path, SMALL_SETTINGS), SMALL_SETTINGS)
    batches(0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 10**6  # One decoded recording takes 7.7 MB.


def test_bank_validation_scenes_are_fixed_and_held_out(tmp_path):
    pitches = {"Dog": (500, 1000), "Cat": (2000, 4000)}
    files = {f"train/foreground/{label}/{hz}.wav": (0.5, (hz, 0, 0.5)) for label in pitches for hz in pitches[label]}
    files |= {"train/background/room.wav": (2,), "train/unlabelled/web.wav": (3,)}
    corpus = open_corpus(write_files(tmp_path, files), SMALL_SETTINGS)

    def get_dominant_octaves(clips):
        peak_frequencies = [np.abs(np.fft.rfft(clip.audio)).argmax() for clip in clips]
        return {round(np.log2(hz / 500)) for hz in peak_frequencies if hz > 400}

    assert len(get_dominant_octaves(corpus.strong[n] for n in range(20))) == 2
    assert get_dominant_octaves(corpus.strong_validation).isdisjoint(
        get_dominant_octaves(corpus.strong[n] for n in range(20))
    )
    np.testing.assert_array_equal(corpus.strong_validation[1].audio, corpus.strong_validation[1].audio)
    assert not any(clip.events for clip in corpus.weak_validation)
    assert len(corpus.unlabelled) == 3
    ranks = [Batches(corpus, SMALL_SETTINGS, rank=rank, processes=2) for rank in range(2)]
    assert len({row.tobytes() for rank in ranks for step in range(3) for row in rank(step)["audio"][:2]}) == 12
    assert check(tmp_path).parts[0].recordings == {"Cat": 2, "Dog": 2}


def test_desed_challenge_layout_is_recognized(tmp_path):
    synthetic = "dcase_synth/{}/train/synthetic21_train/soundscapes"
    files = {f"{synthetic.format('audio')}_16k/{n}.wav": (1,) for n in range(4)}
    files[f"{synthetic.format('metadata')}.tsv"] = STRONG_HEADER + "".join(f"{n}.wav\t0\t1\tDog\n" for n in range(4))
    files |= {"audio/validation/Yv.wav": (1,), "audio/train/strong_label_real/Yv.wav": (1,)}
    files |= {"audio/train/strong_label_real/Yr.wav": (1,)}
    files["metadata/validation/validation.tsv"] = STRONG_HEADER + "Yv.wav\t0\t1\tDog\nYgone.wav\t0\t1\tDog\n"
    files["metadata/train/audioset_strong.tsv"] = STRONG_HEADER + "Yv.wav\t0\t1\tDog\nYr.wav\t0\t1\tDog\n"
    corpus = open_corpus(write_files(tmp_path, files), SMALL_SETTINGS)
    assert list_clip_names(corpus.strong, corpus.strong_validation) == [f"{n}.wav" for n in range(4)]
    assert (list_clip_names(corpus.tests["validation"]), corpus.tests["validation"].coverage) == (["Yv.wav"], 0.5)
    corpus = open_corpus(tmp_path, SMALL_SETTINGS.model_copy(update={"real_strong": True}))
    assert list_clip_names(corpus.strong, corpus.strong_validation)[4:] == ["Yr.wav"]


def test_desed_tables_have_published_counts(shared, tmp_path, caplog):
    layouts = {
        "synthetic21_train_soundscapes": ("train/synthetic21_train/soundscapes",) * 2,
        "audioset_strong": ("train/audioset_strong", "train/strong_label_real"),
        "weak": ("train/weak",) * 2,
        "unlabel_in_domain": ("train/unlabel_in_domain",) * 2,
        "validation": ("validation/validation",) * 2,
        "public": ("eval/public",) * 2,
    }
    for source, (table, directory) in layouts.items():
        write_files(tmp_path, {f"metadata/{table}.tsv": (text := (shared / f"desed/labels/{source}.tsv").read_text())})
        filenames = list(dict.fromkeys(line.split("\t")[0] for line in text.splitlines()[1:]))
        write_files(tmp_path, {f"audio/{directory}/{name}": (10,) for name in filenames[:12]})
    report = check(tmp_path)
    assert [(part.listed, part.present) for part in report.parts] == [
        (count, 12) for count in (10_000, 3470 - 35, 1578, 14_412, 1168, 692)
    ]
    corpus = open_corpus(tmp_path)
    assert corpus.classes == report.classes
    assert len(corpus.classes) == 10
    assert "weak: 1566 of 1578 recordings are absent" in caplog.text
    assert corpus.tests["validation"].coverage == 12 / 1168
    assert corpus.tests["validation"][0].events == [Event("Vacuum_cleaner", 0, 9.971)]
    assert Batches(corpus, DataSettings())(0)["audio"].shape == (48, 156 * 1024)


def test_check_counts_fuss_splits(tmp_path):
    files = ["train/a.wav", "train/a_sources/0.wav", "train/a_sources/1.wav", "eval/b.wav"]
    report = check(write_files(tmp_path, {f"ssdata/{name}": (0.5,) for name in files}))
    assert report.layout == "FUSS"
    assert [(part.name, part.seconds) for part in report.parts] == [("ssdata/train", 1.5), ("ssdata/eval", 0.5)]


def test_test_split_tiles_recordings_and_keeps_whole_references(data_directory):
    write_files(data_directory, {"long.wav": (2.5,), "test.tsv": STRONG_HEADER + "long.wav\t0.5\t2.25\tDog\n"})
    corpus = open_corpus(data_directory, SMALL_SETTINGS)
    split = corpus.tests["strong_test"]
    assert split.get_references() == {"long.wav": [Event("Dog", 0.5, 2.25)]}
    assert [(clip.recording, clip.start_seconds, clip.duration) for clip in split] == [
        ("long.wav", 0, 1),
        ("long.wav", 1, 1),
        ("long.wav", 2, 0.5),
    ]
    assert corpus.strong_validation.get_references() is None


@pytest.mark.parametrize(
    ("event_format", "output"), [("dcase", "events.tsv"), ("csv", "events.csv"), ("audacity", "tracks")]
)
def test_detections_are_labels_only_if_listed(data_directory, tone_model, cli, event_format, output):
    expected = check(data_directory), compute_data_fingerprint(data_directory)
    write_files(data_directory.parent / "silent", {"u0.wav": (1,)})
    inputs = data_directory.parent / "silent/u0.wav", data_directory / "u1.wav"
    arguments = "--model", tone_model, "--format", event_format, "-o", data_directory / output
    assert cli("detect", *inputs, *arguments).status == 0
    assert (check(data_directory), compute_data_fingerprint(data_directory)) == expected
    assert "Skipped detections" in cli("data", "check", data_directory).err
    assert check(data_directory, detections=[f"{output}*"]).parts[0].recordings == {"Cat": 1, "Dog": 10}
    corpus = open_corpus(data_directory, SMALL_SETTINGS.model_copy(update={"detections": (f"{output}*",)}))
    assert "u1.wav" in list_clip_names(corpus.strong, corpus.strong_validation)


def test_table_with_scores_is_not_read_as_labels(data_directory):
    write_files(data_directory, {"other.csv": "filename,onset,offset,event_label,score\nu0.wav,0.5,0.9,Owl,0.8\n"})
    assert check(data_directory).classes == ("Cat", "Dog")
    with pytest.raises(UsageError, match="matches no label table"):
        check(data_directory, detections=["othr.csv"])


FINGERPRINT_LAYOUTS = {
    "tables": ("audio/a.wav", "labels.tsv"),
    "desed": ("audio/train/weak/a.wav", "metadata/train/weak.tsv"),
    "bank": ("foreground/Dog/a.wav", "manifest.tsv"),
}


@pytest.mark.parametrize("layout", FINGERPRINT_LAYOUTS)
def test_fingerprint_depends_only_on_audio_and_labels(tmp_path, layout):
    audio_name, table_name = FINGERPRINT_LAYOUTS[layout]
    files = {audio_name: (1,), table_name: WEAK_HEADER + "a.wav\tDog\n"}
    expected = compute_data_fingerprint(write_files(tmp_path / "original", files))
    assert compute_data_fingerprint(write_files(tmp_path / "copy", files | {"run/notes.txt": "Baseline."})) == expected
    for changes in {audio_name: (1, ("Dog", 0.4, 0.6))}, {table_name: WEAK_HEADER + "a.wav\tCat\n"}:
        assert compute_data_fingerprint(write_files(tmp_path / "changed", files | changes)) != expected


def test_concurrent_stores_decode_each_file_once(data_directory, monkeypatch):
    paths, decoded_paths, read_audio = sorted(data_directory.glob("*.wav")), [], auricle.audio.read_audio
    monkeypatch.setattr(auricle.audio, "read_audio", lambda path: decoded_paths.append(path) or read_audio(path))
    with ThreadPoolExecutor(4) as pool:  # The lock excludes threads as it does processes.
        stores = list(pool.map(AudioStore, [paths] * 4))
    assert sorted(decoded_paths) == paths
    for store in stores:
        np.testing.assert_allclose(store.read_excerpt(5), read_audio(paths[5]), atol=1e-4)


def test_first_round_model_labels_unlabelled_clips(data_directory, tone_model):
    write_files(data_directory, {"owl.tsv": WEAK_HEADER + "w0.wav\tOwl\n"})
    corpus = add_self_labels(open_corpus(data_directory, SMALL_SETTINGS), tone_model)
    (event,) = corpus.self_labelled[0].events
    assert (event.label, event.onset, event.offset) == (
        "Cat",
        pytest.approx(0.5, abs=0.04),
        pytest.approx(0.9, abs=0.04),
    )
    batches = Batches(corpus, SMALL_SETTINGS)
    batch = batches(0)
    assert batches.strong == 4
    assert batch["frames"][2:, 8:14, 0].all()
    assert batch["known"][2:4].tolist() == [[1, 1, 0]] * 2  # The model has no class Owl.


def test_self_training_requires_unlabelled_audio(data_directory, tone_model):
    for path in data_directory.glob("u*"):
        path.unlink()
    with pytest.raises(UsageError, match="unlabelled audio"):
        add_self_labels(open_corpus(data_directory, SMALL_SETTINGS), tone_model)
