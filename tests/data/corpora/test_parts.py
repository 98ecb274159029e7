"""Rows of a manifest that name a part of a recording."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tfengine.data import init_dataset
from tfengine.errors import DataError

RAW = {"features": "raw", "peak_normalization": False, "sample_rate": None}
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (3003, 2)).astype("int16")
BOTH, LEFT, RIGHT = SAMPLES.mean(axis=1) / 32768, *SAMPLES.T / 32768


@pytest.fixture(autouse=True)
def talk(scratch):
    for name in ("a.wav", "a.flac"):
        soundfile.write(name, SAMPLES, 1000)


def manifest(content, others=None, **options):
    Path("m.csv").write_text(content)
    columns = {"data": {"column": "path", "audio": RAW, **options}, **(others or {})}
    return init_dataset({"class": "ManifestDataset", "path": "m.csv", "columns": columns})


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("path,offset,duration\n$,0,1\n$,1.5,0.25", {}, {"@0-1": BOTH[:1000], "@1.5-1.75": BOTH[1500:1750]}),
        ("path;Start Time;End\n$;0,5;1,250\n$;2;", {}, {"@0.5-1.25": BOTH[500:1250], "@2-": BOTH[2000:]}),
        ('{"path": "$", "duration": 1}\n{"path": "$", "offset": 2}', {}, {"": BOTH[:1000], "@2-": BOTH[2000:]}),
        ("path,start,end,duration\n$,2,3.05,1.05", {}, {"@2-3.05": BOTH[2000:]}),
        ("path,duration\n$,3.00", {}, {"": BOTH}),
        ("path,channel\n$,0\n$,1", {}, {"#0": LEFT, "#1": RIGHT}),
        ("path,offset,from\n$,900,1", {"start": "from", "channel": 1}, {"@1-": RIGHT[1000:]}),
        ("path,duration,channel\n$,3003,News", {"duration": False, "channel": False}, {"": BOTH}),
    ],
)
def test_only_the_part_is_read(name, content, options, expected):
    dataset = manifest(content.replace("$", name), **options)
    assert dataset.get_all_tags() == [name + suffix for suffix in expected]
    assert dataset.corpus_lengths(np.arange(len(expected)))["data"].tolist() == list(map(len, expected.values()))
    for index, samples in enumerate(expected.values()):
        np.testing.assert_array_equal(dataset.read_seq(index)["data"][:, 0], samples)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("path,offset\na.wav,4", {}, "a.wav lasts 3.003 s, but the part begins at 4 s"),
        ("path,start,stop\na.wav,0,3003", {}, 'set "start": False, "end": False beside "audio"'),
        ("path,start,end\na.wav,2,1", {}, "from 2 to 1 s is empty"),
        ("path,offset\na.wav,-1", {}, "\"offset\" is '-1'. Write seconds"),
        ("path,duration\na.wav,nan", {}, "Write seconds"),
        ("path,start,end,duration\na.wav,1,2,2", {}, '"duration" and "end" disagree'),
        ("path,offset,start\na.wav,1,2", {}, '"offset" and "start" differ'),
        ("path,start,begin\na.wav,1,2", {}, 'Name one in "start"'),
        ("path,channel\na.wav,2", {}, "has no channel 2"),
        ("path,channel\na.wav,News", {}, 'set "channel": False'),
        ("path\na.wav", {"start": "from"}, 'there is no column "from"'),
        ("path,end\na.wav,1", {"others": {"end": {}}}, 'Set "end" beside its "audio"'),
        ("path,b,offset\na.wav,a.flac,1", {"others": {"b": {"audio": {}}}}, 'Set "offset" beside its "audio"'),
        ("path,x\na.wav,1", {"others": {"x": {"offset": "x"}}}, "names a part of a recording"),
    ],
)
def test_a_bad_or_unclear_part_is_an_error(content, options, message):
    with pytest.raises(DataError, match=re.escape(message)):
        manifest(content, **options)


def test_the_limit_on_length_applies_to_the_part(monkeypatch):
    monkeypatch.setenv("TFENGINE_MAX_SEQ_LENGTH", "1500")
    assert len(manifest("path,start,end\na.flac,0,1\na.wav,1,2").read_seq(0)["data"]) == 1000
    assert len(manifest("path,start,end\na.wav,1,2").read_seq(0)["data"]) == 1000
    with pytest.raises(DataError, match="more than 1,500 frames"):
        manifest("path\na.flac")


TEXT = {"classes": {"column": "text", "vocab": "words"}}


@pytest.mark.parametrize(
    ("content", "options", "parts"),
    [
        ("Start (s),End (s)\n0,1\n1,2", {"start": "Start (s)", "end": "End (s)"}, [BOTH[:1000], BOTH[1000:2000]]),
        ("start,Length\n0,1\n1,1", {"duration": "Length"}, [BOTH[:1000], BOTH[1000:2000]]),
        ("From,end\n00:00:00,1\n00:00:01.500,00:00:02", {"start": "From"}, [BOTH[:1000], BOTH[1500:2000]]),
        ("start,end,Track\n0,1,0\n0.2,1.1,1", {"channel": "Track"}, [LEFT[:1000], RIGHT[200:1100]]),
    ],
)
def test_times_and_channels_under_other_names_are_asked_for(content, options, parts):
    starts = ("id,path,text,", "x,a.wav,yes,", "y,a.wav,no,")
    content = "\n".join(map("".join, zip(starts, content.split("\n"), strict=True)))
    with pytest.raises(DataError, match=r'm.csv:2: this row and line 3 name the same audio.*"shared_audio"'):
        manifest(content, TEXT)
    dataset = manifest(content, TEXT, **options)
    for index, samples in enumerate(parts):
        np.testing.assert_array_equal(dataset.read_seq(index)["data"][:, 0], samples)


@pytest.mark.parametrize(
    "content",
    ["id,path,text,by\n1,a.wav,yes,Al\n2,a.wav,yeah,Bo", "path,text,start,end,age\na.wav,a,0,1,30\na.wav,b,0.9,2,40"],
)
def test_rows_may_share_audio_if_no_unused_column_has_times(content):
    assert manifest(content, TEXT).get_total_num_seqs() == 2


def test_the_same_tag_points_to_the_options_for_parts():
    with pytest.raises(DataError, match=r'same tag.*"channel" beside "audio"'):
        manifest("path,text,Side\na.wav,yes,L\na.wav,no,R", TEXT)
