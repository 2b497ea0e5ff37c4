import av
import pytest

from vox8.book.cues import read_cues
from vox8.errors import InvalidInput
from vox8.request import Segment
from vox8.text.subtitles import write_subtitles

SRT = """1
00:00:05,000 --> 00:00:06,500 X1:10 X2:20
{\\an8}<i>Good</i> <font color="red">morning.</font>
- [door opens] 3 < 4

2
00:00:01,5 --> 00:00:02,250
♪

3
01:00:00,000 --> 01:00:01,000
1984
4
01:00:02,000 --> 01:00:03,000
20
"""
VTT = """WEBVTT - a film

NOTE Not spoken

STYLE
::cue { color: red }

opening
00:05.000 --> 00:06.500 align:start
<v Ann>Tom <00:05.500><c.loud>&amp;</c> Jerry &lt;3

NOTE
Nor this

01:00:00.000 --> 01:00:01.000
<ruby>山<rt>やま</rt></ruby>
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_cues_are_read_in_order_of_time_and_without_markup(newline):
    assert read_cues(SRT.replace("\n", newline), "a") == [
        ("", 1.5, 2.25),
        ("Good morning. 3 < 4", 5, 6.5),
        ("1984", 3600, 3601),
        ("20", 3602, 3603),
    ]
    assert read_cues(VTT.replace("\n", newline), "a") == [("Tom & Jerry <3", 5, 6.5), ("山", 3600, 3601)]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ("00:00:01,000 -> 00:00:02,000", "line 2 is not two times"),
        ("00:00:61,000 --> 00:00:62,000", "line 2 is not two times"),
        ("00:00:03,000 --> 00:00:02,000", "line 2 ends before it starts"),
        ("00:00:01,000 --> 99:00:02,000", "limit of 12 hours"),
        ("no times", "has no cues"),
    ],
)
def test_a_damaged_cue_is_refused_by_its_line(times, message):
    with pytest.raises(InvalidInput, match=message):
        read_cues(f"1\n{times}\nHello.\n", "a")


@pytest.mark.parametrize(
    ("name", "reader", "text"), [("a.srt", "srt", "a < b & c → d"), ("a.VTT", "webvtt", "a < b & c --> d")]
)
def test_ffmpeg_reads_what_is_written(tmp_path, name, reader, text):
    write_subtitles(tmp_path / name, [Segment("a < b &\n\nc --> d", 0.5, 1.25), Segment("二", 3599.9996, 3661)])
    with av.open(tmp_path / name) as file:
        assert file.format.name == reader
        packets = [packet for packet in file.demux() if packet.size]
        assert [(packet.pts, packet.duration) for packet in packets] == [(500, 750), (3_600_000, 61_000)]
        assert [cue.dialogue.decode() for packet in packets for cue in packet.decode()] == [text, "二"]
