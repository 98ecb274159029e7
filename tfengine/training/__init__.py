"""Train a network. Each module below calls only those that follow it, and reads from the top down.

The path of a batch, from its file to the update:

1. `trainer.py`: `train` resumes from a checkpoint, and `Trainer.run` loops over the epochs: train, save, evaluate.
2. `epochs.py`: `EpochRunner.train` opens the epoch's batches (`runtime/feeding.py`), and wraps them in a `Pass`.
3. `runtime/passes.py`: the `Pass` hands out one padded NumPy batch at a time, and adds up the losses.
4. `steps.py`: a `Stepper` builds the forward ops and the gradients once. Its `run_epoch` takes each batch from the
   pass, and synchronises the ranks.
5. `update/updater.py`: `Updater.step` runs those ops and the optimizer, by `Model.run`, which feeds the batch.

The other modules serve these:

- `learning_rates.py` and `epoch_history.py`: each epoch's learning rate and scores, and early stopping.
- `evaluation.py` and `score_keys.py`: scores on the dev and eval sets, and the config keys that name them.
- `pauses.py` and `resuming.py`: saving and stopping within an epoch, and resuming from there.
- `metrics_reporter.py`: the metrics file and TensorBoard's events.
- `nonfinite.py`: the layer in which a NaN or an infinity arose.
"""
