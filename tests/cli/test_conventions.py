"""What all commands have in common."""

import json
from pathlib import Path

import numpy as np
import pytest

from tfengine.cli.commands import COMMANDS
from tfengine.cli.main import make_parser
from tfengine.cli.printing import strict_json
from tfengine.config.overrides import split_overrides
from tfengine.tables import format_table


@pytest.fixture
def words(project):
    Path("words.tsv").write_text("word\tphones\n" + "".join(f"ab{'a' * n}\tA B\n" for n in range(20)))
    return project


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_the_help_parses_and_output_has_its_short_form(name):
    parser = make_parser(name)
    parser.parse_intermixed_args(split_overrides(COMMANDS[name].example.split())[0])
    assert ("--output PATH" in parser.format_help()) == ("[-o PATH]" in parser.format_usage())


@pytest.mark.parametrize("command", ["init ctc --data words.tsv", "score lines.txt lines.txt"])
def test_an_output_is_replaced_only_when_asked_and_never_an_input(words, command):
    Path("lines.txt").write_text("a b\n")
    Path("mine").write_text("mine")
    arguments = command.split()
    source = Path(arguments[-1]).read_text()
    for options, message in [
        ("-o mine", "mine: exists. Choose another --output, or pass --overwrite."),
        (f"-o ./{arguments[-1]} --overwrite", "is an input of this command"),
        ("-o data --overwrite", "data: is a folder"),
        ("-o mine/new", "mine/new: cannot be written (Not a directory)"),
    ]:
        outcome = words.attempt(*arguments, *options.split())
        assert outcome.code == 1 and message in outcome.err
    assert Path("mine").read_text() == "mine" and Path(arguments[-1]).read_text() == source
    assert words.attempt(*arguments, "-o", "mine", "--overwrite").code == 0
    assert Path("mine").read_text() != "mine"


def test_a_trace_replaces_no_other_file(project):
    assert "config.py: exists, and is no trace" in project.error("profile", "--trace", "config.py")


@pytest.mark.parametrize("command", ["inspect", "plot"])
def test_a_file_that_may_be_data_is_never_run(project, command):
    Path("notes.json").write_text("open('ran', 'w')")
    outcome = project.attempt(command, "notes.json")
    assert outcome.code == 1 and "a config (.py, .config)" in outcome.err and not Path("ran").exists()


@pytest.mark.parametrize("command", ["train", "profile", "export"])
def test_no_command_ignores_another_task(project, command):
    assert f'"{command}" contradicts ++task eval' in project.error(command, "++task", "eval")


@pytest.mark.parametrize("given", ["train --nproc", "average --best", "inspect --limit", "profile --steps"])
def test_a_count_of_zero_is_a_bad_argument(project, capsys, given):
    with pytest.raises(SystemExit, match="2"):
        project.attempt(*given.split(), 0, "config.py")
    assert 'at least 1, found "0"' in capsys.readouterr().err


def test_a_key_that_is_given_as_a_flag_gets_its_spelling(project, capsys):
    with pytest.raises(SystemExit, match="2"):
        project.attempt("train", "config.py", "--batch-size", 100)
    assert "--batch-size 100. To set the config key, write ++batch_size VALUE." in capsys.readouterr().err


def test_json_has_no_nan_and_no_control_code():
    text = strict_json({"x": np.array([np.nan, 1.5]), "tag": "\x1b\x9b"})
    assert json.loads(text) == {"x": [None, 1.5], "tag": "\x1b\x9b"} and text.replace("\n", "").isprintable()


def test_wide_letters_keep_a_table_in_line():
    assert format_table([["層", "1"], ["abc", "20"]], right=[1]) == ["層    1", "abc  20"]
