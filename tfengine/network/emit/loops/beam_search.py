"""The bookkeeping of a beam search: scores, reordering by parents, and backtracking. Layers make the choices."""

from collections.abc import Iterable
from typing import NamedTuple

from tfengine.arithmetic.shapes import shape_of
from tfengine.backend import tf
from tfengine.network.emit.loops.state import LoopState, stack_steps
from tfengine.network.emit.values import Values
from tfengine.network.plan.nodes import ParsedLoop
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.logits import move_with_logits
from tfengine.network.protocol.search import CHOSEN_PARENTS, CHOSEN_SCORES, EMPTY_SCORE
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


class SearchState(NamedTuple):
    """The loop variables of a search."""

    scores: Raw
    """[beam, B]"""
    parents: Raw
    """A TensorArray with an entry [beam, B] for each step: the hypothesis of the previous step that each extends."""


class BeamSearch:
    """The beam search of one loop.

    For a step, the loop calls `begin_step`, then `follow_choice` after each layer that chose labels, then `end_step`.
    """

    def __init__(self, loop: ParsedLoop, size: int, outer: Values) -> None:
        self.dim = Dim.generate(loop.path, "beam", None)
        self._loop, self._size, self._scope = loop, size, outer.build.scope
        self._batch_invariant = outer.plan.settings.batch_invariant
        self._batch_size = self._scope.size(batch_dim)
        self._scope.define(self.dim, tf.fill([self._batch_size], size), size)
        self._step_parents: Raw = None
        self._length_normalized, self._final_size, self._prefix_length = False, size, 0

    def repeat(self, state: LoopState) -> LoopState:
        """Return the state of a plain batch, [B, ...], repeated for each slot of the beam."""
        return tf.nest.map_structure(lambda raw: tf.repeat(raw[None], self._size, 0), state)

    def initial_scores(self) -> Raw:
        """Return the scores [beam, B] before the first step, when only the first slot holds a hypothesis."""
        return tf.where(_own_slots(self._size, self._batch_size) > 0, EMPTY_SCORE, 0.0)

    def running(self, ended: Raw, scores: Raw) -> Tensor:
        """Return which slots [beam, B] hold a hypothesis that has not ended."""
        return Tensor("running", [self.dim, batch_dim], "bool").with_value(~ended & _is_filled(scores))

    def begin_step(self, values: Values, ended: Raw, scores: Raw) -> None:
        """Give the `values` of a new step their beam."""
        folded_scope = LengthScope(parent=values.build.scope, repeats=self._size)
        values.beam = Beam(self.dim, self._size, scores, folded_scope, ended)
        values.running = self.running(ended, scores)
        if self._batch_invariant:
            values.beam.finished = ~tf.reduce_any(values.running.raw_tensor, 0)
        self._step_parents = _own_slots(self._size, self._batch_size)

    def follow_choice(self, values: Values, state: LoopState, chooser: str, layers: Iterable[str]) -> LoopState:
        """Reorder all outputs, the states of `layers` and `state` by the parents that `chooser` has chosen.

        TensorFlow drops the gathers that nothing reads.
        """
        beam = values.beam
        assert beam
        parents, beam.parents = beam.parents, None
        self._step_parents = _gather_parents(self._step_parents, parents)
        for path, x in values.outputs.items():
            if self.dim in x.dims and path != chooser:
                values.outputs[path] = self._reorder(x, parents)
        for path in layers:
            if path in values.states:
                values.states[path] = {name: _gather_parents(raw, parents) for name, raw in values.states[path].items()}
        values.states.setdefault(chooser, {}).update({CHOSEN_SCORES: beam.scores, CHOSEN_PARENTS: parents})
        state = state._replace(
            outputs={path: _gather_parents(raw, parents) for path, raw in state.outputs.items()},
            ended=_gather_parents(state.ended, parents),
            lengths=_gather_parents(state.lengths, parents),
        )
        beam.ended, values.running = state.ended, self.running(state.ended, beam.scores)
        return state

    def end_step(self, values: Values, step: Raw, before: SearchState) -> SearchState:
        """Return the search's loop variables for the next step."""
        assert values.beam
        self._length_normalized, self._final_size = values.beam.length_normalized, values.beam.width or self._size
        self._prefix_length = values.beam.prefix_length
        scores = tf.ensure_shape(values.beam.scores, before.scores.shape)
        return SearchState(scores, before.parents.write(step, self._step_parents))

    def final_beam(self, search: SearchState, lengths: Raw) -> Beam:
        """Return the beam after the loop, as wide as the last choice has left it. `lengths` is [beam, B]."""
        scores = search.scores
        if self._length_normalized:
            is_filled, axis = _is_filled(scores), 0 if self._batch_invariant else None
            num_steps = tf.reduce_max(tf.where(is_filled, lengths, 0), axis) - self._prefix_length
            if not self._loop.include_eos:
                num_steps += 1
            scores = tf.where(is_filled, scores / tf.cast(tf.maximum(num_steps, 1), tf.float32), EMPTY_SCORE)
        dim, size = Dim.generate(self._loop.path, "final beam", None), self._final_size
        self._scope.define(dim, tf.fill([self._batch_size], size), size)
        return Beam(dim, size, scores[:size], LengthScope(parent=self._scope, repeats=size))

    def backtrack(self, search: SearchState, num_steps: Raw) -> Raw:
        """Return indices [T, beam, B, 3] that gather each final hypothesis's values from a record [T, beam, B, ...]."""
        shape = [self._size, self._batch_size]
        parents = stack_steps(search.parents, num_steps, shape)

        def step_back(step: Raw, slots: Raw, record: Raw) -> tuple[Raw, Raw, Raw]:
            earlier = tf.ensure_shape(_gather_parents(parents[step], slots), [None, None])
            return step - 1, earlier, record.write(step, slots)

        last_slots = tf.compat.v1.placeholder_with_default(_own_slots(self._size, self._batch_size), [None, None])
        start = (num_steps - 1, last_slots, tf.TensorArray(tf.int32, num_steps))
        _, _, record = tf.while_loop(lambda step, *_: step >= 0, step_back, start)
        slots = stack_steps(record, num_steps, shape)
        steps = tf.broadcast_to(tf.range(num_steps)[:, None, None], tf.shape(slots))
        sequences = tf.broadcast_to(tf.range(self._batch_size), tf.shape(slots))
        return tf.stack([steps, slots, sequences], -1)[:, : self._final_size]

    def _reorder(self, x: Tensor, parents: Raw) -> Tensor:
        """Like `_gather_parents`, for a tensor whose beam and batch axes may be anywhere."""
        order = sorted(x.dims, key=lambda dim: (dim != self.dim, dim != batch_dim))
        raw = arrange(x.raw_tensor, x.dims, order)
        raw = move_with_logits(raw, lambda value: _gather_parents(value, parents), order, order)
        return x.with_value(arrange(raw, order, x.dims))


def _is_filled(scores: Raw) -> Raw:
    """Return which slots hold a hypothesis."""
    return scores > EMPTY_SCORE / 2


def _own_slots(size: int, batch_size: Raw) -> Raw:
    """Return each slot's own index, [beam, B]: the parents that reorder nothing."""
    return tf.tile(tf.range(size)[:, None], [1, batch_size])


def _gather_parents(raw: Raw, parents: Raw) -> Raw:
    """Reorder [beam, B, ...] so that each hypothesis has the value of its parent. `parents` is [beam, B]."""
    size, batch_size, *rest = shape_of(raw)
    rows = tf.gather(tf.reshape(raw, [size * batch_size, *rest]), parents * batch_size + tf.range(batch_size))
    return tf.ensure_shape(rows, [None, None, *raw.shape[2:]])
