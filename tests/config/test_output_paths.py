"""No key that names an output may lead to an input, and a full disk loses no finished work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

DATA = """
    dev, eval = "dev.hdf", {"class": "HDFDataset", "files": ["dev.hdf"], "seq_list_filter_file": "tags.txt"}
    hidden = "".join(["dev", ".hdf"])
    eval_datasets = {"made": lambda: hidden}
    forward_override_hdf_output, num_epochs = True, 1
"""


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_an_output_never_replaces_an_input(project):
    shutil.copy("data/frames-dev.hdf", "dev.hdf")
    Path("tags.txt").write_text("dev-0\n")
    Path("notes.txt").write_text("mine\n")
    os.symlink("dev.hdf", "link.hdf")
    project.configure(DATA)
    project.run("train")
    before = contents()
    for arguments in [
        "forward ++output_file dev.hdf",
        "forward ++output_file link.hdf",
        "forward ++output_file out/model.001.index",
        "forward ++output_file config.py",
        "forward ++output_file dev.hdf ++eval None ++dev None ++eval_datasets None ++forward_data dev.hdf",
        "forward ++output_file new.hdf ++log new.hdf",
        "dump ++output_file ./dev.hdf",
        "eval ++eval_output_file tags.txt",
        "eval ++eval_output_file notes.txt",
        "eval ++eval_output_file out/rates",
        "eval ++eval_output_file dev.hdf ++dev None ++eval None",
        "eval ++log tags.txt",
        "train ++log config.py",
        "train ++learning_rate_file tags.txt",
    ]:
        command, key, *rest = arguments.split()
        assert f'key "{key[2:]}"' in (message := project.error(command, key, *rest)) or '"log"' in message
        assert contents() == before, arguments
    project.configure(f"{DATA}    dev = eval = None")
    assert 'is a file of dataset "made"' in project.error(
        "forward", "++forward_data", "made", "++output_file", "dev.hdf"
    )
    for _ in range(2):
        project.run("eval", "++eval_output_file", "scores")


def test_a_dump_layer_does_not_extend_the_data(project):
    shutil.copy("data/frames-dev.hdf", "dev.hdf")
    project.configure("""
        dev = "dev.hdf"
        network["dump"] = {"class": "hdf_dump", "filename": dev, "extend_existing_file": True, "is_output_layer": True}
    """)
    assert 'dev.hdf is an input of "dev"' in project.error("train")


def test_a_training_finishes_although_its_log_and_its_output_cannot_grow(project):
    project.configure('log, num_epochs = "/dev/full", 1')
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "tfengine", "config.py"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    named = re.findall(r"^(warning|error): (.*?): cannot be written \(No space", done.stderr, re.MULTILINE)
    assert named == [("warning", "/dev/full"), ("warning", "standard output"), ("error", "standard output")]
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 3 and Path("out/model.001.index").exists()
