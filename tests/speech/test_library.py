import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.speech.conftest import seeded
from tests.speech.fake import spoken_clip
from vox8.cli import main
from vox8.errors import InvalidInput, StorageError
from vox8.voices import UnknownVoice, VoiceEntry, VoiceExists, VoiceLibrary, file
from vox8.voices.library import read_notes

VERSION_1 = Path(__file__).with_name("version-1.voice")  # Never write this file again: every release must open it.


@pytest.fixture
def library(tmp_path):
    return VoiceLibrary(tmp_path / "saved")


def saved(library):
    return [entry for entry in library.list() if entry.kind == "saved"]


def test_add_list_replace_remove(library):
    assert len(library.list()) == 13
    library.add("Anna", spoken_clip(), transcript="\ufeffHello\r\nthere.", description="warm")
    assert saved(library) == [VoiceEntry("Anna", "saved", "warm", "Hello there.")]
    with pytest.raises(VoiceExists):
        library.add("anna", spoken_clip())
    library.add("anna", description="a woman", replace=True)
    assert saved(library) == [VoiceEntry("Anna", "saved", "a woman")]
    library.remove("ANNA")
    assert saved(library) == []
    with pytest.raises(UnknownVoice):
        library.remove("Anna")
    with pytest.raises(InvalidInput, match="built in"):
        library.remove("alloy")


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-x", "a\0", "a\nb", "x" * 61, "random", "Default"])
def test_a_name_stays_a_name(library, tmp_path, name):
    with pytest.raises(InvalidInput, match="name"):
        library.add(name, spoken_clip())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["小明", "प्रिया", "Dr. Who 2", "Zoe\u0308", "𠀀" * 60])
def test_names_in_any_script(library, name):
    library.add(name, description="calm")
    assert library.find(name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clip": b"not audio"}, "not audio"),
        ({}, "needs a clip"),
        ({"description": "calm", "settings": {"cfg": 1}}, "unknown option 'cfg'"),
        ({"description": "calm", "settings": {"speed": 9}}, "speed"),
        ({"description": "calm", "settings": {"voice": "/a/path.wav"}}, "voice cannot be"),
        ({"description": "x" * 5000}, "description"),
        ({"description": "half \ud83d"}, "description"),
    ],
)
def test_a_failed_replacement_keeps_the_old_voice(library, arguments, message):
    library.add("anna", description="first")
    with pytest.raises(InvalidInput, match=message):
        library.add("anna", replace=True, **arguments)
    assert saved(library) == [VoiceEntry("anna", "saved", "first")]


def test_a_full_disk_keeps_the_old_voice(library, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    library.add("anna", description="first")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(StorageError, match="No space"):
        library.add("anna", description="second", replace=True)
    assert saved(library)[0].description == "first" and not list(library.folder.glob("*.part"))


def test_only_one_of_many_writers_gets_a_name(library):
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(VoiceLibrary(library.folder).add, "anna", description=str(n)) for n in range(8)]
    assert [future.result() for future in futures if not future.exception()] == saved(library)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_clips_that_are_dropped_into_the_folder(library, encoding):
    library.folder.mkdir()
    (library.folder / "Bob.WAV").write_bytes(spoken_clip())
    (library.folder / "._Bob.WAV").write_bytes(b"left by macOS")
    (library.folder / "Bob.txt").write_bytes("Café\r\nau lait.\r\n".encode(encoding))
    (library.folder / "Bob.json").write_bytes(json.dumps({"description": "gruff"}).encode(encoding))
    (library.folder / "broken.voice").write_bytes(b"not a voice")
    assert saved(library) == [VoiceEntry("Bob", "saved", "gruff", "Café au lait.")]
    library.remove("bob")
    assert not list(library.folder.glob("Bob.*"))


def test_a_transcript_in_another_encoding_is_refused_by_name(tmp_path):
    (tmp_path / "Bob.txt").write_text("Café", encoding="utf-16")
    with pytest.raises(InvalidInput, match=r"Bob\.txt is not UTF-8"):
        read_notes({".txt": tmp_path / "Bob.txt"})


def test_a_newer_format_is_named():
    with pytest.raises(InvalidInput, match="version 2"):
        file.parse(VERSION_1.read_bytes().replace(b'version\\":1', b'version\\":2'))


@seeded
@given(
    st.dictionaries(st.integers(0, 700), st.sampled_from(b'0123456789"{}[],-eFI\x00\xff'), max_size=3), st.floats(0, 9)
)
def test_a_damaged_voice_file_is_read_or_refused(changes, kept):
    data = bytearray(VERSION_1.read_bytes())
    for index, value in changes.items():
        data[index] = value
    try:
        voice = file.parse(bytes(data[: int(kept * len(data))]))
    except InvalidInput as error:
        assert "voice" in str(error) or "option" in str(error)
    else:
        assert voice.header.version <= file.VERSION and voice.encoded


def test_the_command_line(tmp_path, capsys):
    def voices(*words):
        return main(["voices", *map(str, words), "--voices-dir", str(tmp_path / "saved")]), capsys.readouterr()

    (tmp_path / "clip.wav").write_bytes(spoken_clip())
    (tmp_path / "clip.txt").write_text("From beside the clip.")
    assert voices("add", "anna", tmp_path / "clip.wav", "--set", "cfg_value=1.5")[0] == 0
    assert file.read_header(tmp_path / "saved/anna.voice").settings == {"cfg_value": 1.5}
    listed = voices("list", "--model", "demo")[1].out
    assert "From beside the clip." in listed and "woman    model" in listed
    assert voices("remove", "anna")[0] == 0
    status, output = voices("remove", "anna")
    assert status == 2 and "unknown voice 'anna'" in output.err
