"""Run the body of a loop step by step, in a `tf.while_loop`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.network.emit import loop_masks
from tfengine.network.emit.extra_axes import fold_beam, loop_variable_spec, with_extra_axes
from tfengine.network.emit.loops.beam_search import BeamSearch, SearchState
from tfengine.network.emit.loops.borders import DEFAULT_LIMIT, emit_all_steps
from tfengine.network.emit.loops.initial_outputs import emit_initial_output
from tfengine.network.emit.loops.state import LoopState, stack_steps
from tfengine.network.emit.values import State, Values
from tfengine.network.plan.layer_errors import errors_in_layer
from tfengine.network.plan.loops.scheduling import LoopBody
from tfengine.network.plan.nodes import LayerNode, ParsedLayer, ParsedPrev, ParsedStep, step_dim
from tfengine.network.plan.paths import layer_path
from tfengine.network.protocol.build import SequenceReport
from tfengine.network.protocol.layout import arrange, broadcast, slice_reader
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import Logits, logits_of
from tfengine.network.protocol.search import LabelChooser
from tfengine.tensor import Tensor, batch_dim, squeeze
from tfengine.tensor.tensor import Raw


class _LoopVariables(NamedTuple):
    """All that the while loop passes from step to step."""

    step: Raw
    state: LoopState
    shared_states: dict[str, State]
    """By path, the states that all hypotheses share."""
    records: dict[str, Raw]
    """By path, a TensorArray with all steps of each node that is read outside the loop."""
    search: SearchState | tuple[()]
    """Empty unless the loop searches."""


class LoopEmitter:
    """Adds one loop to the graph. `emit_item` adds one node or inner loop to the `Values` of a step."""

    def __init__(self, body: LoopBody, outer: Values, emit_item: Callable[[str | LoopBody, Values], None]) -> None:
        self._body, self._outer, self._emit_item = body, outer, emit_item
        self._scope, self._nodes = outer.build.scope, outer.plan.nodes
        self._loop, self._steps = outer.plan.loops[body.loop], step_dim(body.loop)
        # The body also holds the nodes that were hoisted out of inner loops. Those are not its own.
        paths = [item for item in body.items if isinstance(item, str)]
        self._own = {path: self._nodes[path] for path in paths if self._nodes[path].parsed.loops[-1] == body.loop}
        self._search = self._make_search() if self._loop.searches else None
        self._beam_dims = [self._search.dim] if self._search else []
        self._max_steps = self._max_steps_of_sequences()
        self._input_readers = self._make_input_readers()
        self._recorded_logits: dict[str, Logits] = {}  # filled while the step is emitted
        self._end_callbacks: dict[str, list[Callable[[State], None]]] = {}  # by path, from `ctx.after_loop`

    def emit(self) -> None:
        """Add the loop, and give each node that is read outside it its values of all steps."""
        (final,) = tf.while_loop(self._should_continue, self._emit_step, [self._initial_variables()])
        self._publish_results(final)
        for path, callbacks in self._end_callbacks.items():
            for callback in callbacks:
                callback(final.state.states[path])

    # Before the loop

    def _make_search(self) -> BeamSearch:
        layers = [node.layer for node in self._own.values()]
        sizes = [layer.num_hypotheses() for layer in layers if isinstance(layer, LabelChooser)]
        return BeamSearch(self._loop, max(sizes, default=1), self._outer)

    def _max_steps_of_sequences(self) -> Raw:
        """Return the most steps that each sequence may get, [B]."""
        loop, limits = self._loop, self._scope.lengths(self._steps)
        if loop.searches and not (loop.is_open or loop.include_eos or self._outer.plan.settings.batch_invariant):
            return limits + 1  # reproduces RETURNN, which scores one frame of padding if the batch has one
        return limits

    def _make_input_readers(self) -> dict[str, Callable[[Raw], Raw]]:
        """Return, for each sequence that the body reads, a function from the step index to that step's value."""
        outputs, sequences = self._outer.outputs, {}
        for path in self._body.paths():
            node = self._nodes[path].parsed
            if isinstance(node, ParsedStep) and node.loop == self._body.loop:
                sequences[path] = emit_all_steps(node, self._outer)
            for source in node.reads:
                if source in outputs and self._steps in outputs[source].dims:  # it was hoisted
                    sequences[source] = outputs[source]
        return {path: slice_reader(x) for path, x in sequences.items()}

    def _initial_variables(self) -> _LoopVariables:
        state, shared_states = self._initial_state()
        search: SearchState | tuple[()] = ()
        if self._search:
            state = self._search.repeat(state)
            search = SearchState(self._relax_shape(self._search.initial_scores()), self._new_record("int32"))
        state, shared_states = tf.nest.map_structure(self._relax_shape, (state, shared_states))
        records = {path: self._new_record(self._nodes[path].output.dtype) for path in self._paths_read_outside()}
        return _LoopVariables(tf.constant(0), state, shared_states, records, search)

    def _initial_state(self) -> tuple[LoopState, dict[str, State]]:
        """Return the state before the first step, without a beam axis, and the shared states."""
        outputs, states, shared_states = {}, {}, {}
        for path, node in self._own.items():
            parsed = node.parsed
            with errors_in_layer(path, parsed.class_name):
                if isinstance(parsed, ParsedPrev) or (isinstance(parsed, ParsedLayer) and parsed.holds_output):
                    initial = emit_initial_output(parsed, self._outer)
                    outputs[path] = broadcast(initial, loop_variable_spec(node.output, []), self._scope).raw_tensor
                if isinstance(node, LayerNode) and node.plan.steps:
                    runs_once = not (self._search or self._outer.build.depth)
                    callbacks = self._end_callbacks.setdefault(path, []) if runs_once else None
                    ctx = self._outer.context(node, loop_end_callbacks=callbacks)
                    states[path] = node.parsed.layer.first_state(node.plan, ctx)
                    shared_states[path] = node.parsed.layer.first_shared_state(node.plan, ctx)
        lengths = tf.zeros([self._scope.size(batch_dim)], tf.int32)
        return LoopState(outputs, states, self._max_steps <= 0, lengths), shared_states

    def _relax_shape(self, raw: Raw) -> Raw:
        """Forget the static sizes of the beam axis and of empty axes. An empty axis, as of a KV cache, will grow."""
        beam_axes = [None for _ in self._beam_dims]
        other_axes = [size or None for size in raw.shape[len(beam_axes) :]]
        return tf.compat.v1.placeholder_with_default(raw, beam_axes + other_axes)

    def _new_record(self, dtype: str) -> Raw:
        size = 0 if self._loop.is_open else self._scope.size(self._steps)
        return tf.TensorArray(dtype, size, dynamic_size=self._loop.is_open, infer_shape=False)

    def _paths_read_outside(self) -> list[str]:
        inside = set(self._body.paths())
        read = [source for path, node in self._nodes.items() if path not in inside for source in node.parsed.reads]
        return [path for path in dict.fromkeys(read) if path in inside]

    # One step

    def _should_continue(self, variables: _LoopVariables) -> Raw:
        if not self._loop.is_open:
            return variables.step < self._scope.size(self._steps)
        if self._search and variables.search:
            return tf.reduce_any(self._search.running(variables.state.ended, variables.search.scores).raw_tensor)
        return tf.reduce_any(~variables.state.ended)

    def _emit_step(self, before: _LoopVariables) -> list[_LoopVariables]:
        step, state = before.step, before.state
        values = self._values_at_start(before)
        for item in self._body.items:
            if isinstance(item, LoopBody):
                self._emit_item(item, values)
            elif item not in values.outputs:  # step and prev nodes have their values from the start
                state = self._emit_node(item, values, state)
        state = self._next_state(step, values, state)
        records = {
            path: record.write(step, self._value_to_record(path, values)) for path, record in before.records.items()
        }
        search = self._search.end_step(values, step, before.search) if self._search and before.search else ()
        state, shared_states = tf.nest.map_structure(
            lambda new, old: tf.ensure_shape(new, old.shape),
            (state, values.shared_states),
            (before.state, before.shared_states),
        )
        return [_LoopVariables(step + 1, state, shared_states, records, search)]

    def _values_at_start(self, variables: _LoopVariables) -> Values:
        """Return the values of a step before any layer has run: those outside the loop, and of step and prev nodes."""
        outer, state, scope = self._outer, variables.state, LengthScope(parent=self._scope)
        build = replace(outer.build, scope=scope, loop_steps=(*outer.build.loop_steps, variables.step))
        if build.training and build.depth == 1 and not self._search:
            build = replace(build, arithmetic=build.arithmetic.in_training_loop(variables.step, build.step.graph))
        values = Values(
            outer.plan,
            build,
            dict(outer.outputs),
            states=outer.states | _copy_states(state.states),
            shared_states=_copy_states(variables.shared_states),
            beam_of=outer.beam_of,
        )
        if self._search and variables.search:
            self._search.begin_step(values, state.ended, variables.search.scores)
        else:
            values.running = Tensor("running", [batch_dim], "bool").with_value(~state.ended)
        for path, read in self._input_readers.items():
            values.outputs[path] = scope.bind(self._nodes[path].output, read(variables.step))
        for path, raw in state.outputs.items():
            node = self._nodes[path]
            if isinstance(node.parsed, ParsedPrev):
                previous = self._variable_spec(path).with_value(raw)
                values.outputs[path] = broadcast(previous, with_extra_axes(node.output, self._beam_dims), scope)
                if path in outer.plan.exposed_states:
                    values.states[path] = dict(state.states.get(node.parsed.of, {}))
        return values

    def _emit_node(self, path: str, values: Values, state: LoopState) -> LoopState:
        """Add one node to the step, and apply its mask. Returns `state`, reordered if the node chose labels."""
        node, old_state = self._own.get(path), dict(values.states.get(path, {}))
        self._emit_item(path, values)
        if isinstance(node, LayerNode) and node.parsed.masks:
            with errors_in_layer(path, node.parsed.class_name):
                loop_masks.apply_mask(node, values, old_state, state.outputs)
        if self._search and values.beam and values.beam.parents is not None:
            return self._search.follow_choice(values, state, path, self._own)
        return state

    def _next_state(self, step: Raw, values: Values, state: LoopState) -> LoopState:
        """Return the state for the next step, once all nodes of this one are in `values`."""
        outputs = {}
        for path, old in state.outputs.items():
            parsed = self._nodes[path].parsed
            source = self._nodes[parsed.of if isinstance(parsed, ParsedPrev) else path]
            x = values.outputs[source.parsed.path]
            outputs[path] = broadcast(x, self._variable_spec(path), values.build.scope).raw_tensor
            # A layer inside a masked sub-network does not hold its own output, so its "prev:" has to.
            if isinstance(source, LayerNode) and source.parsed.masks and not source.parsed.holds_output:
                outputs[path] = loop_masks.select(source, values, outputs[path], old)
        ends_now = False
        if self._loop.end:
            end = squeeze(values.outputs[self._loop.end], "auto")
            ends_now = arrange(end.raw_tensor, end.dims, [*self._beam_dims, batch_dim])
            if values.beam and values.beam.may_end is not None:
                ends_now &= values.beam.may_end
        step_counts = ~state.ended
        if not self._loop.include_eos:
            step_counts &= tf.logical_not(ends_now)
        return LoopState(
            outputs=outputs,
            states={path: {name: values.states[path][name] for name in old} for path, old in state.states.items()},
            ended=state.ended | ends_now | (step + 1 >= self._max_steps),
            lengths=state.lengths + tf.cast(step_counts, tf.int32),
        )

    def _value_to_record(self, path: str, values: Values) -> Raw:
        """Return the node's value in this step or, if it has logits, those. The value is recomputed after the loop."""
        raw = broadcast(values.outputs[path], self._variable_spec(path), values.build.scope).raw_tensor
        logits = logits_of(raw)
        if logits is None:
            return raw
        self._recorded_logits[path] = logits
        return logits.raw

    def _variable_spec(self, path: str) -> Tensor:
        output = self._nodes[path].output
        if self._search:  # backtracking needs a value for each hypothesis
            output = with_extra_axes(output, [batch_dim])
        return loop_variable_spec(output, self._beam_dims)

    # After the loop

    def _publish_results(self, final: _LoopVariables) -> None:
        """Define the lengths that the loop has found, and put the stacked records into the outer values."""
        scope, num_steps, lengths = self._scope, final.step, final.state.lengths
        beam, indices, result_scope = None, None, scope
        if self._search and final.search:
            beam = self._search.final_beam(final.search, lengths)
            indices = self._search.backtrack(final.search, num_steps)
            lengths, result_scope = tf.reshape(lengths[: beam.size], [-1]), beam.scope
        if self._loop.is_open:
            time = self._nodes[self._body.loop].output.dims[1]
            result_scope.define(time, lengths, num_steps)
            self._report_endless(final)
            scope.define(self._steps, scope.lengths(self._steps) if beam else lengths, num_steps)
        for path, record in final.records.items():
            for dim in self._nodes[path].output.dynamic_dims:
                if not result_scope.knows(dim):
                    raise UserError(
                        f'"{path}" is read outside the loop, but the length of {dim} changes with each step. '
                        "Reduce that axis inside the loop."
                    )
            x = self._stack_record(path, record, num_steps, indices)
            if beam:
                x = fold_beam(x.replacing({self._beam_dims[0]: beam.dim}).with_value(x.raw_tensor), beam, scope)
                self._outer.beam_of[path] = beam
            self._outer.outputs[path] = x

    def _report_endless(self, final: _LoopVariables) -> None:
        """If only the default limit has stopped a sequence, or its best hypothesis, have the engine fail."""
        if self._loop.driver or self._loop.has_limit:
            return
        lengths = final.state.lengths[0] if self._search else final.state.lengths
        problem = f'the layer "end" was not true within {DEFAULT_LIMIT} steps. Set "max_seq_len" to stop there'
        report = SequenceReport(layer_path(self._loop.path), problem, lengths >= DEFAULT_LIMIT, fatal=True)
        self._outer.build.reports.append(report)

    def _stack_record(self, path: str, record: Raw, num_steps: Raw, indices: Raw | None) -> Tensor:
        """Return a node's values as [steps, beam, ...] or [steps, ...]. `indices` come from backtracking a search."""
        one_step = self._variable_spec(path)
        all_steps = with_extra_axes(one_step, [self._steps])
        raw = stack_steps(record, num_steps, [self._scope.size(dim) for dim in one_step.dims])
        if indices is not None:
            raw = tf.gather_nd(raw, indices)
        if path in self._recorded_logits:
            logits = self._recorded_logits[path].with_axes(raw, one_step.dims, all_steps.dims)
            assert logits
            raw = logits.activate()
        output = with_extra_axes(self._nodes[path].output, [batch_dim] if self._search else [])
        spec = with_extra_axes(output, [self._steps, *self._beam_dims])
        return broadcast(all_steps.with_value(raw), spec, self._scope)


def _copy_states(states: dict[str, State]) -> dict[str, State]:
    """Copy the dicts, whose entries the layers replace."""
    return {path: dict(state) for path, state in states.items()}
