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
