"""What training, evaluation, forwarding and search share. Each of these tasks takes the same path:

1. `job.py`: the runner hands the task a `Job`, with the settings, the ranks and the datasets.
2. `datasets/config_datasets.py` opens the dataset that the config names.
3. `network_setup.py` plans the network: its layers, shapes and variables, without TensorFlow.
4. `model.py` builds the graph and the session, and `weights/start_values.py` loads or initialises the variables.
5. `feeding.py` sets up the provider, whose thread reads the sequences and pads them into batches.
6. `passes.py`: a `Pass` hands out these batches. The task calls `Model.run` on each, and then `Pass.record`, which adds
   up the losses (`loss_totals.py`) and writes what `hdf_dump` layers saw (`outputs/`).

The other modules choose the kernels and threads (`hardware.py`), scale a float16 loss (`loss_scale.py`), compare the
config with a checkpoint's (`setup_changes.py`, `changed_layers.py`), and watch for signals and stalls (`signals.py`,
`stalls.py`). The docstring of `tfengine.training` follows a batch on to the update.
"""
