"""No row of a table is merged, split or dropped: it is read as it was written, or an option is asked for."""

import csv
import random
from pathlib import Path

import pytest

from tfengine.commands.score.references import references_from_file
from tfengine.data.corpora.manifest.tables import TableOptions, read_table
from tfengine.data.corpora.text.text_lines import TextLines
from tfengine.data.io.tag_files import read_tag_list
from tfengine.errors import DataError, OptionError

pytestmark = pytest.mark.usefixtures("scratch")
AB = {"header": ["a", "b"]}


def read(content, names="ab", **options):
    Path("t").write_bytes(content.encode())
    rows = read_table("t", list(names), (), TableOptions(**options)).rows
    return [row.error or "/".join(row.cells.values()) for row in rows]


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ('a\tb\n"\tP\n"\tP\nx\tY\n', {}, ['"/P', '"/P', "x/Y"]),
        ('a\tb\n1\t"one\n2\ttwo"\n', {}, ['1/"one', '2/two"']),
        ('a\tb\n1\t"Yes"\n2\tsay "no"\n', {}, ['1/"Yes"', '2/say "no"']),
        ('a\tb\n1\t"Yes," he said\n', {}, ['1/"Yes," he said']),
        ('a\tb\n1\t"x, y"\n2\t"say ""no"""\n', {}, ["1/x, y", '2/say "no"']),
        ('a\tb\n1\t"two\nlines"\n', {}, ["1/two\nlines"]),
        ('"a"\t"b"\n"1"\t"Yes"\n', {}, ["1/Yes"]),
        ('1|"Well, I\n2|think so"\n', AB, ['1/"Well, I', '2/think so"']),
        ("1|Yes, please\n2|no\n", AB, ["1/Yes, please", "2/no"]),
        ("1\tYes, please\n2\tno, thanks\n", AB, ["1/Yes, please", "2/no, thanks"]),
        ('1,"x|y"\n2,z\n', AB, ["1/x|y", "2/z"]),
        ("1;x, y;\n2;z;\n", AB, ["1/x, y", "2/z"]),
        ('"1"\t"Yes"\n', AB, ["1/Yes"]),
        ("a,b\nA,B\n", {}, ["A/B"]),
        ("a,b\n1,x\ry\r\n2,z\n", {}, ["1/x y", "2/z"]),
        ("a,b\r1,x\r2,z\r", {}, ["1/x", "2/z"]),
        ("a,b\n1,x\u2028y\x0bz\x85w\n", {}, ["1/x\u2028y\x0bz\x85w"]),
        ('a,b\n1,"x\n', {"quoting": False}, ['1/"x']),
    ],
)
def test_what_is_plain_is_read(content, options, rows):
    assert read(content, **options) == rows


@pytest.mark.parametrize(
    ("content", "given", "option", "readings"),
    [
        ('a\tb\n1\t"Yes"\n', {}, "quoting", {True: ["1/Yes"], False: ['1/"Yes"']}),
        ('a\n"\nx\n"\n', {"names": "a", "delimiter": "\t"}, "quoting", {True: ["x"], False: ['"', "x", '"']}),
        ("1|x,y\n2|z,w\n", AB, "delimiter", {"|": ["1/x,y", "2/z,w"], ",": ["1|x/y", "2|z/w"]}),
        ("a,b\n1,x\n\ufeffa,b\n", {}, "repeated_header", {"skip": ["1/x"], "keep": ["1/x", "a/b"]}),
        ("a\nx\na\n", {"names": "a"}, "repeated_header", {"skip": ["x"], "keep": ["x", "a"]}),
        ("A,B\n1,x\n", AB, "repeated_header", {"skip": ["1/x"], "keep": ["A/B", "1/x"]}),
        ("1,x\na,b\n2,y\n", {}, "skip_lines", {1: ["2/y"]}),
        ("x\na\ny\n", {"names": "a"}, "header", {("a",): ["x", "a", "y"]}),
    ],
)
def test_what_is_ambiguous_names_the_option(content, given, option, readings):
    with pytest.raises(DataError, match=f'"{option}"'):
        read(content, **given)
    assert {value: read(content, **given, **{option: value}) for value in readings} == readings


@pytest.mark.parametrize("by_spreadsheet", [True, False])
def test_a_tsv_is_read_as_written_or_refused(by_spreadsheet):
    draw, refused = random.Random(0), 0
    for _ in range(300):
        rows = [["".join(draw.choices('"xy ,', k=draw.randint(1, 4))).strip() or "z" for _ in "ab"] for _ in range(4)]
        with open("written", "w", newline="") as file:
            if by_spreadsheet:
                csv.writer(file, delimiter="\t").writerows(["ab", *rows])
            else:
                file.writelines("\t".join(row) + "\n" for row in ["ab", *rows])
        expected, content = list(map("/".join, rows)), Path("written").read_text()
        assert read(content, quoting=by_spreadsheet) == expected
        try:
            assert read(content) == expected
        except DataError as error:
            assert '"quoting"' in str(error)
            refused += 1
    assert refused < 15


def test_all_readers_agree_on_what_a_line_is():
    for content in ("one\rtwo\r\nx\u2028y\x0cz\nend", "one two\rx\u2028y\x0cz\rend\r"):
        lines = read(content, "a", header=["a"])
        assert lines == ["one two", "x\u2028y\x0cz", "end"]
        assert lines == read_tag_list("t") == references_from_file("t", None, TableOptions()).texts
        assert lines == [TextLines("t")[index] for index in range(3)]


def test_an_option_that_cannot_apply_is_refused():
    with pytest.raises(DataError, match='Remove the option "quoting"'):
        read('{"a": 1, "b": 2}', quoting=False)
    with pytest.raises(OptionError, match="one character"):
        TableOptions(delimiter="tab")
