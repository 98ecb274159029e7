import gzip
import pickle

import pytest

from tests.data.hdf_samples import epoch_tags, standard_seqs, write_hdf
from tests.data.recorded import ORDERS
from tfengine.data import HDFDataset
from tfengine.errors import DataError


@pytest.mark.parametrize(("options", "epoch", "expected"), ORDERS)
def test_order_is_the_recorded_one(standard, options, epoch, expected):
    assert epoch_tags(standard(**options), epoch) == [f"s{index}" for index in expected]


@pytest.mark.parametrize("ordering", ["default", "sorted", "random", "laplace:3", "laplace:40", "sort_bin_shuffle_x2"])
def test_sub_epochs_are_disjoint_and_cover_the_corpus(standard, ordering):
    dataset = standard(seq_ordering=ordering, partition_epoch=3)
    first, second = ([tag for e in epochs for tag in epoch_tags(dataset, e)] for epochs in ((1, 2, 3), (4, 5, 6)))
    assert sorted(first) == sorted(second) == dataset.get_all_tags()
    assert (first == second) == (ordering in ("default", "sorted"))


def test_a_function_chooses_the_ordering(standard):
    dataset = standard(seq_ordering=lambda *, epoch, **_: "reverse" if epoch == 2 else "default")
    assert (epoch_tags(dataset, 1)[0], epoch_tags(dataset, 2)[0]) == ("s0", "s9")


def test_unique_tags_keep_the_first_in_the_order(tmp_path):
    path = write_hdf(tmp_path / "a.hdf", standard_seqs(), tags=list("abacbddaea"))
    dataset = HDFDataset([path], unique_seq_tags=True, seq_ordering="reverse")
    dataset.init_seq_order(epoch=1)
    assert dataset.get_current_seq_order().tolist() == [9, 8, 6, 4, 3]


def test_a_given_order_replaces_the_datasets_own(standard):
    dataset = standard(seq_ordering="random")
    dataset.init_seq_order(epoch=1, seq_list=["s7", "s2"])
    assert dataset.get_current_seq_order().tolist() == [7, 2]
    with pytest.raises(DataError, match='no sequence "s77"'):
        dataset.init_seq_order(epoch=1, seq_list=["s77"])
    with pytest.raises(DataError, match="0 to 9"):
        dataset.init_seq_order(epoch=1, seq_order=[-1])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", b"s7\ns2\nelsewhere\n"),
        ("windows.txt", b"\xef\xbb\xbfs7\r\n\r\n s2\t"),
        ("mac.txt", b"s7\rs2\r"),
        ("wide.txt", "s7\r\ns2\r\n".encode("utf-16")),
        ("packed.txt.gz", gzip.compress(b"s7\ns2\n", mtime=0)),
        ("list.pkl", pickle.dumps(["s7", "s2"])),
    ],
)
def test_filter_file_as_people_save_it(standard, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert epoch_tags(standard(seq_list_filter_file=tmp_path / name)) == ["s2", "s7"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("other.txt", b"s1,s2\n", 'lists no sequence.*such as "s0"'),
        ("latin.txt", b"s1\ns\xe4\n", "latin.txt:2.*UTF-8"),
        ("cut.gz", gzip.compress(b"s1\n" * 9, mtime=0)[:-9], "damaged"),
        ("code.pkl", pickle.dumps(range(3)), "would run builtins.range"),
    ],
)
def test_bad_filter_file(standard, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        epoch_tags(standard(seq_list_filter_file=tmp_path / name))


@pytest.mark.parametrize("form", ["{%s}", "\ufeff\r\n  {%s,\r\n}  # lengths"])
def test_lengths_file_decides_the_sorting(standard, tmp_path, form):
    path = tmp_path / "lengths.txt"
    path.write_bytes((form % ", ".join(f'"s{i}": {(10 - i) / 2}' for i in range(10))).encode())
    assert epoch_tags(standard(seq_ordering="sorted", seq_order_seq_lens_file=path)) == [f"s{9 - i}" for i in range(10)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{f's{i}': i for i in range(10)}", "no code"),
        ("{'s0': 1}", 'no length for the sequence "s1"'),
        ("{'s0': '1'}", 'length of "s0"'),
        ("{\n's0' 1}", "lengths.txt:2"),
        ("[1, 2]", "Write a dict"),
        ("\n", "is empty"),
    ],
)
def test_bad_lengths_file(standard, tmp_path, content, message):
    (tmp_path / "lengths.txt").write_text(content)
    with pytest.raises(DataError, match=message):
        epoch_tags(standard(seq_ordering="sorted", seq_order_seq_lens_file=tmp_path / "lengths.txt"))
