"""The task "compute_priors", against the mean of what `forward` writes."""

from pathlib import Path

import h5py
import numpy as np
import pytest

PRIORS = ("config.py", "++task", "compute_priors", "++output_file", "priors.txt")


@pytest.fixture
def untrained(project):
    project.configure("""
        allow_random_model_init = True
        network["best"] = {"class": "reduce", "mode": "argmax", "axis": "F", "from": "output"}
        network["log"] = {"class": "activation", "activation": "log", "from": "output"}
    """)
    return project


def posteriors(project):
    project.run("forward", "++forward_data", "train", "++output_file", "out.hdf")
    with h5py.File("out.hdf") as file:
        return file["inputs"][...]


def test_priors_are_the_log_of_the_mean_posterior_without_padding(untrained):
    assert untrained.attempt(*PRIORS).code == 0
    np.testing.assert_allclose(np.loadtxt("priors.txt"), np.log(posteriors(untrained).mean(axis=0)), atol=1e-5)
    assert "exists" in untrained.attempt(*PRIORS).err


def test_labels_are_counted(untrained):
    assert untrained.attempt(*PRIORS, "++forward_output_layer", "best").code == 0
    labels = posteriors(untrained).argmax(axis=-1)
    np.testing.assert_allclose(np.exp(np.loadtxt("priors.txt")), np.bincount(labels, minlength=5) / len(labels))


def test_log_probabilities_are_refused(untrained):
    assert "priors need probabilities" in untrained.attempt(*PRIORS, "++forward_output_layer", "log").err
    assert not Path("priors.txt").exists()
