"""Export the parameters as safetensors, under their names in checkpoints."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.weights.loading import read_variables
from tfengine.export.comparison import Comparison
from tfengine.export.description import describe
from tfengine.export.plain_graph import emit_plain
from tfengine.extras import import_extra
from tfengine.inference.inference_model import InferenceModel
from tfengine.network.plan.planning import plan_network
from tfengine.runtime.weights.base_model import open_checkpoint
from tfengine.runtime.weights.start_values import shapes_of


def library() -> Any:
    return import_extra("safetensors.numpy", "safetensors", "the format safetensors")


def write(trained: InferenceModel, path: Path) -> None:
    """Write the parameters, including those of layers that only a loss reads, if the checkpoint has them."""
    arrays, plan = trained.model.parameters(), trained.head.plan
    if trained.start.prefix:
        whole = shapes_of(plan_network(plan.settings, plan.extern_data, trained.job.registry))
        others = {name: shape for name, shape in whole.items() if name not in arrays}
        arrays |= read_variables(
            open_checkpoint(trained.start.prefix, plan, trained.job.settings), others, optional=others
        )
    arrays = {name: np.array(values, order="C") for name, values in arrays.items()}
    path.write_bytes(library().save(arrays, {"tfengine": json.dumps(describe(trained))}))


def check(trained: InferenceModel, path: Path, comparison: Comparison) -> None:
    """Build a new graph from only the file's values, and compare its results."""
    arrays = library().load_file(str(path))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = emit_plain(
            trained.head, {name: tf.constant(value) for name, value in arrays.items()}, trained.model.seed
        )
        comparison.check(
            lambda batch: session.run(signature.outputs, {x: batch[name] for name, x in signature.inputs.items()})
        )
