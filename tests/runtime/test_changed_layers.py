"""A checkpoint that is used under another network than it was trained with."""

WARNING = "was trained with other layers"
LOOP = """
step = {"class": "linear", "activation": "relu", "n_out": 3, "from": "data:source"}
network["loop"] = {"class": "rec", "from": "hidden", "unit": {"output": step}}
network["output"]["from"] = "loop"
"""


def said(project, *arguments):
    outcome = project.run(*arguments)
    return outcome.out + outcome.err


def test_changes_to_the_layers_that_are_computed_are_listed(project):
    project.configure(LOOP)
    project.run("train", "++num_epochs", 1)
    project.configure(
        LOOP + "step['dropout'] = 0.5\nnetwork['output']['loss_opts'] = {'label_smoothing': 0.1}\n"
        "network['extra'] = {'class': 'copy', 'from': 'output', 'loss': 'ce'}"
    )
    assert WARNING not in said(project, "eval")
    project.configure(LOOP + "step['activation'] = 'tanh'")
    forward = ("forward", "++forward_data", "dev", "++output_file")
    for arguments in (["eval"], [*forward, "all.hdf"]):
        assert "network/loop/unit/output/activation: 'relu' -> 'tanh'" in said(project, *arguments)
    assert WARNING not in said(project, *forward, "hidden.hdf", "++forward_output_layer", "hidden")


def test_a_loaded_epoch_past_the_last_points_to_the_import(project):
    project.run("train", "++num_epochs", 1)
    assert "import_model_train_epoch1" not in said(project, "train", "++num_epochs", 1)
    other = ("++model", "new/model", "++learning_rate_file", "new/rates", "++load", "out/model.001")
    assert "import_model_train_epoch1" in said(project, "train", *other, "++num_epochs", 1)
