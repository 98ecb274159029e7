"""Ranks that share a home folder compile a library at the same moment."""

import errno
import fcntl
import multiprocessing

import pytest

from tfengine.backend.op_library import OpLibrary

COMPILER = """#!/bin/sh
for argument; do [ "$previous" = -o ] && output=$argument; previous=$argument; done
case $output in *stand-in.so) exit ;; esac
echo $$ >> {log}
printf 'begin ' > "$output"; sleep 0.3; printf end >> "$output"
"""


def refuse_lock(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("has_locks", [True, False])
def test_ranks_get_a_whole_library_and_leave_a_loaded_one_alone(has_locks, tmp_path, monkeypatch):
    (tmp_path / "source").mkdir()
    (source := tmp_path / "source" / "op.cc").touch()
    (compiler := tmp_path / "compiler").write_text(COMPILER.format(log=tmp_path / "log"))
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if not has_locks:
        monkeypatch.setattr(fcntl, "lockf", refuse_lock)
    library = OpLibrary("test", "a test", source)
    path = library.path
    ranks = [multiprocessing.get_context("fork").Process(target=library.compile) for _ in range(3)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * 3
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "begin end"
    if has_locks:
        assert len((tmp_path / "log").read_text().split()) == 1
    loaded = path.stat().st_ino
    assert library.compile().stat().st_ino == loaded


def test_the_flags_in_cxx_choose_the_library_but_the_compiler_does_not(tmp_path, monkeypatch):
    def path_with(compiler):
        monkeypatch.setenv("CXX", compiler)
        return OpLibrary("test", "a test", tmp_path / "op.cc").path

    assert path_with("") == path_with("g++-12") == path_with("ccache clang++")
    assert len({path_with("c++"), path_with("c++ -mno-avx512f"), path_with("c++ -mno-avx")}) == 3
