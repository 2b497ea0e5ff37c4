import pytest

from tests.fronts.rig import humming_engine
from vox8.cli import main


@pytest.mark.parametrize("remote", [False, True])
def test_each_word_gets_a_cue(remote, serve, hummer, tmp_path, monkeypatch, capsys):
    if remote:
        flags = ["--url", serve(aligner="none").url]
    else:
        engine, flags = humming_engine(hummer), ["--aligner", "none"]
        monkeypatch.setattr("vox8.engine.engine.Engine", lambda *_, **__: engine)
    files = ["-o", str(tmp_path / "a.wav"), "--srt", str(tmp_path / "a.vtt")]
    assert main(["say", "Tom & Ann. [pause 1s] Go.", "--word-times", *files, *flags]) == 0
    cues = [cue.split("\n") for cue in (tmp_path / "a.vtt").read_text().strip().split("\n\n")[1:]]
    assert [text for _, text in cues] == ["Tom", "&amp;", "Ann.", "Go."]
    assert cues[-1][0] == "00:00:02.440 --> 00:00:02.920"
    assert "2 of 2 segments are estimates" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--word-times"], "for --srt"),
        (["--word-times", "--srt=a.srt", "--verify"], "--verify"),
        (["--aligner=x"], "for"),
    ],
)
def test_flags_that_cannot_act_are_refused(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["say", "Hello.", "-o", "a.wav", *flags]) != 0
    assert cause in capsys.readouterr().err
