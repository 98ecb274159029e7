"""What each rank has of its own, taken for a checkpoint and given back after a restart."""

import copy
import logging

from tfengine.checkpoints.training_state import RankState, TrainingState
from tfengine.data import FeedDictDataProvider
from tfengine.errors import DataError
from tfengine.runtime.passes import Pass
from tfengine.tensor.tensor import Arrays
from tfengine.training.steps import LocalStepper, Stepper

log = logging.getLogger(__name__)
MOST_RANKS_WITH_OWN_SLOTS = 8


def gather_rank_states(stepper: Stepper, data_pass: Pass | None) -> list[RankState]:
    """Those of all ranks. `run` is the pass of the epoch, unless that is over."""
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
        )  # the pass goes on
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
    """With another number of ranks, all take the optimizer of rank 0."""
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


def resume_pass(data_pass: Pass, provider: FeedDictDataProvider, states: list[RankState], stepper: Stepper) -> None:
    """Put `run` where the states were taken. If the data has changed under them, the epoch starts over."""
    context, problem = stepper.model.context, None
    is_same_job = len(states) == context.num_ranks
    furthest = max(states, key=lambda state: state.facts["position"]["batch"])
    own = states[context.rank] if is_same_job or (not provider.batch_slice and context.rank < len(states)) else None
    try:
        if source := own or (furthest if provider.batch_slice else None):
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
        data_pass.result.steps, data_pass.result.skipped_steps = (
            furthest.facts["result"][key] for key in ("steps", "skipped_steps")
        )
    elif own:
        kept = _strip_prefix("kept", own.arrays)
        for number, (before, _) in enumerate(stepper.emitted.batch_states):
            if str(number) in kept:
                stepper.model.kept_states[before] = kept[str(number)]


def _add_prefix(group: str, arrays: Arrays) -> Arrays:
    return {f"{group}/{name}": value for name, value in arrays.items()}


def _strip_prefix(group: str, arrays: Arrays) -> Arrays:
    return {name.partition("/")[2]: value for name, value in arrays.items() if name.startswith(f"{group}/")}
