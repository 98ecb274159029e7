"""Collect the state of each rank for a checkpoint, and restore it when the training resumes."""

import copy
import logging
from collections.abc import Sequence

from tfengine.checkpoints.training_state import RankState, TrainingState
from tfengine.data import FeedDictDataProvider
from tfengine.errors import DataError
from tfengine.runtime.passes import Pass
from tfengine.tensor.tensor import Arrays
from tfengine.training.steps import LocalStepper, Stepper

log = logging.getLogger(__name__)
MOST_RANKS_WITH_OWN_SLOTS = 8


def gather_rank_states(stepper: Stepper, data_pass: Pass | None) -> list[RankState]:
    """Return the state of every rank. `data_pass` is the running pass, or None at the end of an epoch."""
    model, context = stepper.model, stepper.model.context
    facts: dict[str, object] = {"global_step": model.global_step, "updates": stepper.updater.updates}
    arrays = Arrays()
    if not data_pass and not isinstance(
        stepper, LocalStepper
    ):  # between epochs, ranks that share their updates are all alike
        return [RankState(facts, arrays)] * context.num_ranks
    if context.rank and isinstance(stepper, LocalStepper) and context.num_ranks <= MOST_RANKS_WITH_OWN_SLOTS:
        arrays |= _add_prefix("slots", stepper.updater.slots())
    if data_pass:
        facts |= copy.deepcopy(
            {"position": data_pass.position(), "result": data_pass.result.as_state()}
        )  # the pass continues
        kept = {
            str(number): model.kept_states.get(before)
            for number, (before, _) in enumerate(stepper.emitted.batch_states)
        }
        arrays |= _add_prefix("kept", {number: value for number, value in kept.items() if value is not None})
        if context.rank:
            statistics = {name: model.variables.values[name] for name in stepper.emitted.assignments}
            arrays |= _add_prefix("statistics", model.session.run(statistics))
    return context.gather(RankState(facts, arrays))


def restore_optimizer(stepper: Stepper, state: TrainingState) -> None:
    """Restore the optimizer's slots, and what each rank has of its own, such as batch norm statistics.

    If the number of ranks has changed, all take the optimizer state of rank 0.
    """
    model, slots, updates = stepper.model, state.slots, state.updates
    if len(state.ranks) == model.context.num_ranks:
        own = state.ranks[model.context.rank]
        if isinstance(stepper, LocalStepper):
            model.global_step = own.facts["global_step"]
            if own_slots := _strip_prefix("slots", own.arrays):
                slots, updates = own_slots, own.facts["updates"]
        shapes, statistics = model.variables.shapes, _strip_prefix("statistics", own.arrays)
        model.variables.write(model.session, {name: x for name, x in statistics.items() if name in shapes})
    stepper.updater.restore(slots, updates)
    trained = {name: x for name, x in state.trained.items() if model.variables.shapes.get(name) == x.shape}
    model.variables.write(model.session, trained)


def restore_position(
    data_pass: Pass, provider: FeedDictDataProvider, states: Sequence[RankState], stepper: Stepper
) -> None:
    """Move the pass to the position and the totals in `states`. If the data has changed, the epoch starts over."""
    context, problem = stepper.model.context, None
    is_same_job = len(states) == context.num_ranks
    furthest = max(states, key=lambda state: state.facts["position"]["batch"])
    source: RankState | None = None  # a new rank that reads its own data starts at the beginning
    if provider.batch_slice and not is_same_job:
        source = furthest
    elif context.rank < len(states):
        source = states[context.rank]
    try:
        if source:
            provider.load_state_dict(source.facts["position"], strict=False)
    except DataError as error:
        problem = str(error)
    if problem := next(filter(None, context.gather(problem)), None):
        log.warning(f"{problem} So {data_pass.title} starts over, from the saved parameters.")
        provider.batches.rewind()
        return
    for state in states[context.rank :: context.num_ranks]:
        data_pass.result.add_state(state.facts["result"])
    if not is_same_job:
        data_pass.result.steps = furthest.facts["result"]["steps"]
        data_pass.result.skipped_steps = furthest.facts["result"]["skipped_steps"]
    else:
        kept = _strip_prefix("kept", states[context.rank].arrays)
        for number, (before, _) in enumerate(stepper.emitted.batch_states):
            if str(number) in kept:
                stepper.model.kept_states[before] = kept[str(number)]


def _add_prefix(group: str, arrays: Arrays) -> Arrays:
    return {f"{group}/{name}": value for name, value in arrays.items()}


def _strip_prefix(group: str, arrays: Arrays) -> Arrays:
    """Return the arrays whose names start with `<group>/`, without that prefix."""
    return {name.partition("/")[2]: value for name, value in arrays.items() if name.startswith(f"{group}/")}
