"""Write, verify and remove the files of one checkpoint: a TensorFlow bundle, and the training state beside it."""

import glob
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.training_state import STATE, NewerFormatError, TrainingState, read_state, write_state
from tfengine.checkpoints.weights.base_note import BASE_NOTE, BaseNote, write_base_note
from tfengine.checkpoints.weights.bundle import GLOBAL_STEP
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.checkpoints.weights.loading import verify_readable
from tfengine.errors import CheckpointError
from tfengine.files import cannot_write, publish, scratch_name
from tfengine.tensor.tensor import Arrays

_DATA = ".data-00000-of-00001"
ENDINGS = (".index", _DATA, ".meta", BASE_NOTE, STATE)
"""The endings of a checkpoint's files, in the order of removal. The state goes last: it marks the files as ours."""


def checkpoint_exists(prefix: str) -> bool:
    """Return whether the checkpoint is complete. Its index tells: that is written last and removed first."""
    return Path(f"{prefix}.index").is_file()


def write_checkpoint(
    prefix: str, parameters: Arrays, global_step: int, state: TrainingState | None = None, base: BaseNote | None = None
) -> None:
    """Write a checkpoint under scratch names, then rename its files. Refuse parameters that are not finite.

    `base` lists the variables that are not among `parameters`, because a base model has them.
    """
    for name, value in parameters.items():
        if not np.isfinite(value).all():
            raise CheckpointError(
                f'{prefix} was not written: "{name}" is not finite. Lower the learning rate, or clip the gradients.'
            )
    scratch = str(scratch_name(Path(prefix)))
    try:
        Path(prefix).parent.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(1) as pool:  # both files are written at once, since checksums take most of the time
            writing = pool.submit(write_state, Path(scratch + STATE), state) if state else None
            _save_bundle(scratch, {**parameters, GLOBAL_STEP: np.array(global_step, np.int64)})
            if writing:
                writing.result()
        if base:
            write_base_note(Path(scratch + BASE_NOTE), base)
        remove_checkpoint(prefix)
        Path(f"{scratch}.meta").write_bytes(b"")  # RETURNN finds checkpoints by this file, and never reads it
        if state:
            publish(Path(scratch + STATE), Path(prefix + STATE))
        if base:
            publish(Path(scratch + BASE_NOTE), Path(prefix + BASE_NOTE))
        for suffix in (_DATA, ".meta", ".index"):
            publish(Path(scratch + suffix), Path(prefix + suffix))
    except (OSError, tf.errors.OpError) as error:
        raise CheckpointError(cannot_write(prefix, error)) from error
    finally:
        for leftover in glob.glob(glob.escape(scratch) + "*"):
            Path(leftover).unlink()


def remove_checkpoint(prefix: str) -> None:
    for suffix in ENDINGS:
        Path(prefix + suffix).unlink(missing_ok=True)


def find_damage(prefix: str, *, with_state: bool) -> str | None:
    """Return a description of the checkpoint's damaged or missing file, or None if it is intact.

    This reads all files, since TensorFlow and the zip format both compare checksums as they read.
    """
    try:
        verify_readable(open_weights(prefix))
    except CheckpointError:
        return "its .index or .data file is damaged"
    try:
        if with_state and not read_state(prefix) and ".step" in Path(prefix).suffix:
            return f"its {STATE} file is missing"
    except NewerFormatError:
        raise
    except CheckpointError:
        return f"its {STATE} file is damaged"
    return None


def _save_bundle(prefix: str, arrays: Arrays) -> None:
    """Write the arrays as a TensorFlow bundle, in a CPU session of its own."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        feed = {tf.compat.v1.placeholder(value.dtype): value for value in arrays.values()}
        save = tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=list(arrays), shape_and_slices=[""] * len(feed), tensors=list(feed)
        )
        session.run(save, feed)
