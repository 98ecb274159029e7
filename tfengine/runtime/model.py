"""The `Model`: a planned network with its TensorFlow graph, session and variables."""

import copy
import functools
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tfengine.arithmetic.native import NativeArithmetic
from tfengine.backend import load_tensorflow, tf
from tfengine.backend.private import registered_gradients
from tfengine.checkpoints.names import Start
from tfengine.config.keys.settings import RunSettings, Settings
from tfengine.distributed import DistributedContext
from tfengine.distributed.devices import session_config
from tfengine.errors import NetworkError, UserError
from tfengine.network.emit.layers import op_scope
from tfengine.network.emit.network import EmittedNetwork, emit_network, make_placeholders
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.hardware import choose_arithmetic, fit_thread_pools, log_device, log_precision
from tfengine.runtime.loss_scale import LossScale
from tfengine.runtime.outputs.hdf_dumps import DumpFiles, fetches_of
from tfengine.runtime.weights.start_values import start_values
from tfengine.runtime.weights.variables import Variables, VariableSpec, release_arrays
from tfengine.tensor import TensorDict, batch_dim
from tfengine.tensor.tensor import Arrays, Raw
from tfengine.tensorflow_errors import describe_failure

BatchArrays = Mapping[str, Any]
"""The padded NumPy arrays of a batch, [B, ...], by data key, with "<key>_seq_lens" and "seq_tag", each [B]."""
_emitting = threading.RLock()  # TensorFlow's registry of gradients is one for all graphs
_KEYS_FOR_MEMORY = {
    "train": "batch_size, max_seqs or max_seq_length (accum_grad_multiple_step makes up for smaller batches)",
    "forward": "forward_batch_size, batch_size or max_seqs",
    "search": "batch_size, max_seqs or the beam_size",
}


class Model:
    """Holds a network's variables in a session, builds its ops with `emit`, and runs them on batches with `run`.

    Use it in a `with` block, which closes the session. Call `start_from` to give the variables their values.
    """

    def __init__(
        self, plan: NetworkPlan, settings: RunSettings, context: DistributedContext, *, logs_device: bool = True
    ) -> None:
        """`logs_device` is False for the later networks of a training, so that a job logs its device once."""
        self.plan, self.settings, self.seed, self.context = plan, settings, settings.random_seed, context
        self.global_step, self.dump_files = 0, DumpFiles()
        self.kept_states: dict[Raw, np.ndarray] = {}
        """The states that recurrent layers carry over to the next batch, by the placeholder that takes them."""
        self.traces: list[Any] | None = None
        """While this is a list, each `run` appends the times and sizes of its ops."""
        config = session_config(settings, context.local_rank, context.threads)
        self.graph, self._own_gradients = tf.Graph(), set[str]()
        self.has_gpu = bool(config.device_count["GPU"])
        if self.has_gpu:  # `import_core_first` has been run only on a CPU
            load_tensorflow()
        if logs_device and context.num_ranks == 1:  # several ranks have logged theirs when they joined
            log_device(settings, context)
        self.arithmetic = choose_arithmetic(settings, config)
        if logs_device:
            log_precision(self.arithmetic)
        if isinstance(self.arithmetic, NativeArithmetic):
            fit_thread_pools(config, settings)
        self.session = context.session(self.graph, config)
        with self.graph.as_default():
            self.inputs = make_placeholders(plan)
            self.global_train_step = tf.compat.v1.placeholder(tf.int64, [])
            self.loss_scale = LossScale() if settings.mixed_precision == "float16" else None
            self.variables = Variables("parameter")
            self._add_variables(plan)

    def _add_variables(self, plan: NetworkPlan) -> None:
        new = {name: x for name, x in plan.variables.items() if name not in self.variables.values}
        self.variables.add_all({name: VariableSpec(x.param.shape, x.device, x.param.dtype) for name, x in new.items()})

    def with_plan(self, plan: NetworkPlan, read: Callable[[NetworkPlan], Arrays]) -> "Model":
        """Return a model for another plan of this network, in the same session and on the same variables.

        `read` gives the values of the plan's variables, if some are new. Close only the original.
        """
        other = copy.copy(self)
        other.plan, other.kept_states = plan, {}
        vars(other).pop("_paths", None)
        new = plan.variables.keys() - self.variables.values.keys()
        arrays = read(plan) if new else {}
        with self.graph.as_default():
            other.inputs = make_placeholders(plan)
            self._add_variables(plan)
        self.variables.move(self.session, {name: arrays[name] for name in new})
        return other

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(complete=failure is None)

    def close(self, *, complete: bool = True) -> None:
        """Close the session. The files of `hdf_dump` layers are written only if the work is `complete`."""
        if self.session is not None:
            self.session.close()
            self.session = None  # only deleting it frees the variables
            if self.context.num_ranks == 1 and not self.has_gpu:
                release_arrays()
        while self._own_gradients:
            del registered_gradients()[self._own_gradients.pop()]
        self.dump_files.close(complete=complete)

    def parameters(self) -> Arrays:
        """Return a copy of each variable, by its name in checkpoints."""
        return self.variables.read(self.session)

    def start_from(self, settings: Settings, start: Start, given: Arrays | None = None) -> None:
        """Give the variables their values: those `given`, or else from `start`, the preloads and the initializers."""
        self.set_values(lambda: start_values(self.plan, settings, start, given))

    def set_values(self, make: Callable[[], tuple[Arrays, int]]) -> None:
        """Call `make` on rank 0, and give all ranks the parameters and the global step that it returns."""
        arrays, self.global_step = self.context.from_rank_0(make)
        arrays = dict(arrays)  # if nothing else holds them, each is freed once it is written
        self.variables.move(self.session, arrays)

    def emit(
        self,
        *,
        training: bool,
        plan: NetworkPlan | None = None,
        inputs: TensorDict | None = None,
        sum_over_ranks: Callable[[Raw], Raw] | None = None,
    ) -> EmittedNetwork:
        """Add the network's ops to the graph, for training or for evaluation, and return its outputs and losses.

        Each mode gets its own ops on the same variables, so the graph needs no conditionals. Another `plan` for these
        variables may come with its own placeholders, as `inputs`.
        """
        (plan or self.plan).check_outputs_are_by_sequence()
        with _emitting, self.graph.as_default():
            values, step = self.variables.values, self.global_train_step
            seed = self.seed
            if training:
                seed += self.context.rank << 32  # each rank gets its own dropout masks
            self.graph.seed = (seed + (self.global_step << 40)) % (2**31 - 1)  # for random ops that keep a state
            before = set(registered_gradients())
            emitted = emit_network(
                plan or self.plan,
                inputs or self.inputs,
                values,
                training=training,
                seed=seed,
                step=step,
                arithmetic=self.arithmetic,
                sum_over_ranks=sum_over_ranks,
            )
            self._own_gradients |= {
                name for name in set(registered_gradients()) - before if name.startswith("CustomGradient-")
            }
        return emitted

    def side_effects(self, emitted: EmittedNetwork) -> dict[str, Any]:
        """Return what each step has to fetch for `Pass.record`: running statistics, reports, dumps and kept states."""
        with self.graph.as_default():
            assignments = [
                self.variables.assign(name, tf.where(tf.math.is_finite(value), value, self.variables.values[name]))
                for name, value in emitted.assignments.items()
            ]
        if emitted.dumps and self.context.num_ranks > 1:
            layer = emitted.dumps[0].layer
            raise NetworkError(
                f'layer "{layer}": "hdf_dump" needs a single rank. Or use tfengine forward.', layer=layer
            )
        dumps = [{key: fetches_of(x) for key, x in dump.values.items()} for dump in emitted.dumps]
        return {
            "assignments": assignments,
            "reports": [report.marked for report in emitted.reports],
            "dumps": dumps,
            "effects": emitted.effects,
            "kept": [now for _, now in emitted.batch_states],
        }

    def run(
        self, fetches: Any, batch: BatchArrays | None, step: int, extra_feed: Mapping[Raw, Any] | None = None
    ) -> Any:
        """Feed a batch and the step number, and return the values of `fetches` as NumPy arrays.

        An op that fails on the batch raises a `NetworkError` that names its layer.
        """
        feed = {self.global_train_step: step, **self.kept_states, **(extra_feed or {})}
        if self.loss_scale:
            feed[self.loss_scale.placeholder] = self.loss_scale.factor
        if batch is None:
            return self._call(fetches, feed)
        for key, x in self.inputs.items():
            feed[x.raw_tensor] = np.moveaxis(batch[key], 0, x.axis(batch_dim))
            feed.update(dict.fromkeys(x.lengths.values(), batch.get(f"{key}_seq_lens")))
        try:
            return self._call(fetches, feed)
        except tf.errors.OpError as error:
            raise self._explain_failure(error, batch) from error

    def layer_of(self, op_name: str) -> str:
        """Return the path of the layer that an op or a gradient op belongs to, or "" if there is none."""
        scopes = [scope for part in reversed(op_name.split("/")) for scope in (part, re.sub(r"_\d+$", "", part))]
        return next((self._paths[scope] for scope in scopes if scope in self._paths), "")

    @functools.cached_property
    def _paths(self) -> dict[str, str]:
        return {op_scope(path): path for path in self.plan.nodes}

    def _call(self, fetches: Any, feed: Mapping[Raw, Any]) -> Any:
        if self.traces is None:
            return self.session.run(fetches, feed)
        options, metadata = tf.compat.v1.RunOptions(trace_level="FULL_TRACE"), tf.compat.v1.RunMetadata()
        results = self.session.run(fetches, feed, options, metadata)
        self.traces.append(metadata.step_stats)
        return results

    def _explain_failure(self, error: Any, batch: BatchArrays) -> UserError:
        """Turn TensorFlow's error into one that names the layer, the batch's shapes and its sequences."""
        # An op inside a loop has no `node_def`, but the message names it.
        op_name = error.node_def.name if error.node_def else "/".join(re.findall(r"{{node (\S+)}}", error.message)[:1])
        layer = self.layer_of(op_name)
        if not layer and (body := re.search(r"{{function_node (\S+?)_while", str(error.__context__))):
            layer = self.layer_of(body[1])  # a loop within one layer, which only the session's first error names
        problem = describe_failure(
            error, keys_to_lower=_KEYS_FOR_MEMORY.get(self.settings.task, "batch_size or max_seqs")
        )
        shapes = ", ".join(f"{key} {list(batch[key].shape)}" for key in self.inputs)
        place = f'layer "{layer}"' if layer else "the network"
        return NetworkError(
            f"{place} failed: {problem}\n  batch: {shapes}, with {quote_tags(batch['seq_tag'])}", layer=layer
        )


def quote_tags(tags: list[str], most: int = 5) -> str:
    """Return the first `most` sequence tags in quotes, and the number of the others."""
    rest = f" and {len(tags) - most} more" if len(tags) > most else ""
    return ", ".join(f'"{tag}"' for tag in tags[:most]) + rest
