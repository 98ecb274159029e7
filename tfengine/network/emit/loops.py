"""Run the body of a loop step by step, with a beam of hypotheses if it searches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit.beam_search import backtrack, follow, in_order, stack_steps
from tfengine.network.emit.extra_axes import fold, followed, lifted
from tfengine.network.emit.layers import Values
from tfengine.network.emit.loop_borders import along_steps, initial_output
from tfengine.network.plan.nodes import Node, errors_in_layer, step_dim
from tfengine.network.plan.scheduling import LoopBody
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.layout import arrange, broadcast, slice_reader
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import Logits, logits_of
from tfengine.network.protocol.search import EMPTY_SCORE, LabelChooser
from tfengine.tensor import Dim, Tensor, batch_dim, squeeze
from tfengine.tensor.tensor import Raw

Carried = dict[str, Any]
"""What passes from step to step. All but "shared" begins with the axes [beam, B] in a search, and else with [B]."""


class LoopEmitter:
    """`emit_item` adds one node or inner loop to the `Values` of a step."""

    def __init__(self, body: LoopBody, outer: Values, emit_item: Callable[[str | LoopBody, Values], None]) -> None:
        self._body, self._outer, self._emit_item, self._scope = body, outer, emit_item, outer.build.scope
        self._nodes, self._steps = outer.plan.nodes, step_dim(body.loop)
        options = self._nodes[body.loop].parsed.loop
        assert options
        self._options = options
        self._own = [self._nodes[item] for item in body.items if isinstance(item, str) and self._is_own(item)]
        self._width = max(
            (n.parsed.layer.num_hypotheses() for n in self._own if isinstance(n.parsed.layer, LabelChooser)), default=1
        )
        self._extra = [Dim.generate(body.loop, "beam", None)] if options.searches else []
        # These two are known once a step is in the graph.
        self._recorded_logits: dict[str, Logits] = {}
        self._is_normalized = False
        inside = set(body.paths())
        readers = [node.parsed for path, node in self._nodes.items() if path not in inside]
        self._kept = list(
            dict.fromkeys(path for node in readers for path in (*node.needs, node.delayed) if path in inside)
        )

    def _is_own(self, path: str) -> bool:
        return self._nodes[path].parsed.loops[-1] == self._body.loop

    def emit(self) -> None:
        """Afterwards, each node that is read from outside has its values of all steps."""
        scope, batch_size = self._scope, self._scope.size(batch_dim)
        for beam in self._extra:
            if len(self._own) < len(self._body.items):
                raise UserError("a loop inside a search is not supported.")
            scope.define(beam, tf.fill([batch_size], self._width), self._width)
        self._limits, self._sequences = scope.lengths(self._steps), self._unstacked_inputs()
        options = self._options
        if options.searches and not (
            options.is_open or options.include_eos or self._outer.plan.settings.batch_invariant
        ):
            self._limits += 1  # reproduces RETURNN, which scores one frame of padding, where the batch has one
        size = 0 if self._options.is_open else scope.size(self._steps)
        dtypes = {path: self._nodes[path].output.dtype for path in self._kept}
        dtypes |= {":parents": "int32"} if self._extra else {}
        records = {
            path: tf.TensorArray(dtype, size, dynamic_size=self._options.is_open, infer_shape=False)
            for path, dtype in dtypes.items()
        }
        count, carried, records = tf.while_loop(self._goes_on, self._step, (0, self._initial(), records))
        self._finish(count, carried, records)

    def _spec(self, node: Node) -> Tensor:
        """How a node's value is carried and recorded."""
        return lifted(
            node.output.with_dims(
                sorted(node.output.dims, key=lambda dim: dim != batch_dim), time_dim=node.output.time_dim
            ),
            self._extra,
        )

    def _unstacked_inputs(self) -> dict[str, Callable[[Raw], Raw]]:
        """For each sequence that the body reads, the function that gives one of its steps."""
        outer, wanted = self._outer, {}
        for node in map(self._nodes.__getitem__, self._body.paths()):
            if node.parsed.kind == "step" and node.parsed.extent == self._body.loop:
                wanted[node.parsed.path] = along_steps(node, outer)
            for path in (*node.parsed.needs, node.parsed.delayed):
                if path in outer.outputs and self._steps in outer.outputs[path].dims:
                    wanted[path] = outer.outputs[path]
        return {path: slice_reader(x) for path, x in wanted.items()}

    def _initial(self) -> Carried:
        outer, batch_size = self._outer, self._scope.size(batch_dim)
        carried: Carried = {
            "outputs": {},
            "states": {},
            "ended": self._limits <= 0,
            "lengths": tf.zeros([batch_size], tf.int32),
        }
        shared = {}
        for node in self._own:
            with errors_in_layer(node.parsed.path, node.parsed.class_name):
                if node.parsed.delayed or node.parsed.holds_output:
                    first = node.output.with_value(initial_output(node, outer))
                    carried["outputs"][node.parsed.path] = broadcast(
                        first, self._spec(node).without(self._extra), self._scope
                    ).raw_tensor
                if node.steps:
                    layer, plan = node.stages[0]
                    carried["states"][node.parsed.path] = layer.first_state(plan, outer.context(node))
                    shared[node.parsed.path] = layer.first_shared_state(plan, outer.context(node))
        if self._extra:
            carried = tf.nest.map_structure(lambda raw: tf.repeat(raw[None], self._width, 0), carried)
            carried["scores"] = tf.where(in_order(self._width, batch_size) > 0, EMPTY_SCORE, 0.0)
        # An axis that starts out empty is one that grows, such as that of a cache.
        return tf.nest.map_structure(
            lambda raw: tf.compat.v1.placeholder_with_default(
                raw, [None] * len(self._extra) + [size or None for size in raw.shape[len(self._extra) :]]
            ),
            carried | {"shared": shared},
        )

    def _goes_on(self, step: Raw, carried: Carried, _: Any) -> Raw:
        if not self._options.is_open:
            return step < self._scope.size(self._steps)
        return tf.reduce_any(self._running(carried["ended"], carried.get("scores")).raw_tensor)

    def _running(self, ended: Raw, scores: Raw | None) -> Tensor:
        raw = ~ended if scores is None else ~ended & (scores > EMPTY_SCORE / 2)
        return Tensor("running", [*self._extra, batch_dim], "bool").with_value(raw)

    def _step(self, step: Raw, carried: Carried, records: dict[str, Raw]) -> tuple[Raw, Carried, dict[str, Raw]]:
        shapes, carried = (
            tf.nest.map_structure(lambda raw: raw.shape, carried),
            tf.nest.map_structure(lambda raw: raw, carried),
        )
        values = self._values_at(step, carried)
        scope, beam = values.build.scope, values.beam
        parents = in_order(self._width, scope.size(batch_dim))
        for item in self._body.items:
            node = self._nodes[item] if isinstance(item, str) else None
            if node and node.parsed.path in values.outputs:
                continue
            states = dict(values.states.get(node.parsed.path, {})) if node else {}
            self._emit_item(item, values)
            if node and node.parsed.mask and self._is_own(node.parsed.path):
                with errors_in_layer(node.parsed.path, node.parsed.class_name):
                    self._gate(node, values, states, carried["outputs"])
            if node and beam and beam.parents is not None:
                parents = follow(parents, beam.parents)
                self._reorder(values, beam, carried, chooser=node.parsed.path)
        for path, before in carried["outputs"].items():
            node = self._nodes[path]
            source = self._nodes[node.parsed.delayed or path]
            now = self._laid_out(values.outputs[source.parsed.path], node, scope)
            is_inner = source.parsed.mask and not source.parsed.holds_output
            carried["outputs"][path] = self._where(source, values, now, before) if is_inner else now
        self._note_ends(step, values, carried)
        written = {path: records[path].write(step, self._recorded(path, values)) for path in self._kept}
        if beam:
            self._is_normalized = beam.length_normalized
            carried["scores"], written[":parents"] = beam.scores, records[":parents"].write(step, parents)
        carried["states"] = {path: values.states[path] for path in carried["states"]}
        return step + 1, tf.nest.map_structure(tf.ensure_shape, carried, shapes), written

    def _values_at(self, step: Raw, carried: Carried) -> Values:
        outer, scope = self._outer, LengthScope(parent=self._scope)
        build = replace(outer.build, scope=scope, loop_steps=(*outer.build.loop_steps, step))
        values = Values(
            outer.plan, build, dict(outer.outputs), {**outer.states, **carried["states"]}, beam_of=outer.beam_of
        )
        for dim in self._extra:
            values.beam = Beam(
                dim, self._width, carried["scores"], LengthScope(parent=scope, repeats=self._width), carried["ended"]
            )
        values.shared_states = carried["shared"]
        values.running = self._running(carried["ended"], carried.get("scores"))
        if values.beam and outer.plan.settings.batch_invariant:
            values.beam.finished = ~tf.reduce_any(values.running.raw_tensor, 0)
        for path, read in self._sequences.items():
            values.outputs[path] = scope.bind(self._nodes[path].output, read(step))
        for path, raw in carried["outputs"].items():
            if (node := self._nodes[path]).parsed.delayed:
                values.outputs[path] = broadcast(
                    self._spec(node).with_value(raw), lifted(node.output, self._extra), scope
                )
                if path in outer.plan.state_readers:
                    values.states[path] = dict(carried["states"].get(node.parsed.delayed, {}))
        return values

    def _laid_out(self, x: Tensor, node: Node, scope: LengthScope) -> Raw:
        return broadcast(x, self._spec(node), scope).raw_tensor

    def _where(self, node: Node, values: Values, new: Raw, old: Raw) -> Raw:
        mask = values.outputs[node.parsed.mask or ""]
        if mask.dtype != "bool" or mask.without(self._extra).dims != (batch_dim,):
            raise UserError(f"the mask has to be True or False for each sequence, found {mask}.")
        if None in old.shape[len(self._extra) + 1 :] and not node.output.dynamic_dims:
            raise UserError("a state that grows with each step cannot be masked.")
        raw = arrange(mask.raw_tensor, mask.dims, [*self._extra, batch_dim])
        return tf.where(raw[(..., *[None] * (len(new.shape) - len(raw.shape)))], new, old)

    def _gate(self, node: Node, values: Values, old_states: dict[str, Raw], outputs: dict[str, Raw]) -> None:
        path, scope = node.parsed.path, values.build.scope
        if node.steps:
            values.states[path] = {
                name: self._where(node, values, values.states[path][name], old) for name, old in old_states.items()
            }
        if node.parsed.holds_output:
            held = self._where(node, values, self._laid_out(values.outputs[path], node, scope), outputs[path])
            values.outputs[path] = broadcast(self._spec(node).with_value(held), lifted(node.output, self._extra), scope)

    def _reorder(self, values: Values, beam: Beam, carried: Carried, *, chooser: str) -> None:
        """After a choice, everything follows its hypothesis. TensorFlow drops the gathers that nothing reads."""
        parents, beam.parents = beam.parents, None
        for path, x in values.outputs.items():
            if beam.dim in x.dims and path != chooser:
                values.outputs[path] = followed(x, beam.dim, parents)
        for path in (node.parsed.path for node in self._own if node.parsed.path in values.states):
            values.states[path] = {name: follow(raw, parents) for name, raw in values.states[path].items()}
        for key in ("outputs", "ended", "lengths"):
            carried[key] = tf.nest.map_structure(lambda raw: follow(raw, parents), carried[key])
        beam.ended, values.running = carried["ended"], self._running(carried["ended"], beam.scores)

    def _note_ends(self, step: Raw, values: Values, carried: Carried) -> None:
        was_running, ends_now = ~carried["ended"], False
        if self._options.end:
            end = squeeze(values.outputs[self._options.end], "auto")
            ends_now = arrange(end.raw_tensor, end.dims, [*self._extra, batch_dim])
        counts = was_running if self._options.include_eos else was_running & tf.logical_not(ends_now)
        carried["lengths"] += tf.cast(counts, tf.int32)
        carried["ended"] = ~was_running | ends_now | (step + 1 >= self._limits)

    def _recorded(self, path: str, values: Values) -> Raw:
        raw = self._laid_out(values.outputs[path], self._nodes[path], values.build.scope)
        if not (logits := logits_of(raw)):
            return raw
        self._recorded_logits[path] = logits  # one record serves for both: the value is made again after the loop
        return logits.raw

    def _final_scores(self, carried: Carried) -> Raw:
        scores = carried["scores"]
        if not self._is_normalized:
            return scores
        is_alive, among = scores > EMPTY_SCORE / 2, 0 if self._outer.plan.settings.batch_invariant else None
        steps = tf.reduce_max(tf.where(is_alive, carried["lengths"], 0), among) + int(not self._options.include_eos)
        return tf.where(is_alive, scores / tf.cast(tf.maximum(steps, 1), tf.float32), EMPTY_SCORE)

    def _finish(self, count: Raw, carried: Carried, records: dict[str, Raw]) -> None:
        scope, outer, time = self._scope, self._outer, self._nodes[self._body.loop].output.dims[1]

        def all_steps(path: str, dims: Sequence[Dim]) -> Raw:
            return stack_steps(records[path], count, [scope.size(dim) for dim in dims])

        beam, lengths = None, carried["lengths"]
        for dim in self._extra:
            beam = Beam(dim, self._width, self._final_scores(carried), LengthScope(parent=scope, repeats=self._width))
            places, lengths = backtrack(all_steps(":parents", [dim, batch_dim])), tf.reshape(lengths, [-1])
        if self._options.is_open:
            (beam.scope if beam else scope).define(time, lengths, count)
            scope.define(self._steps, scope.lengths(self._steps) if beam else lengths, count)
        for path in self._kept:
            spec = self._spec(self._nodes[path])
            if changing := [
                dim for dim in self._nodes[path].output.dynamic_dims if not (beam.scope if beam else scope).knows(dim)
            ]:
                raise UserError(
                    f'"{path}" is read outside the loop, but the length of {changing[0]} changes with each step. '
                    "Reduce that axis inside the loop."
                )
            raw = all_steps(path, spec.dims)
            raw, stacked = tf.gather_nd(raw, places) if beam else raw, lifted(spec, [self._steps])
            if (of_step := self._recorded_logits.get(path)) and (logits := of_step.moved(raw, spec.dims, stacked.dims)):
                raw = logits.activated()
            x = broadcast(stacked.with_value(raw), lifted(self._nodes[path].output, [self._steps, *self._extra]), scope)
            outer.outputs[path] = fold(x, beam.dim, scope, beam.scope) if beam else x
            outer.beam_of.update({path: beam} if beam else {})
