"""Find the best point of a grid without trying all of them."""

from collections.abc import Callable, Mapping, Sequence

Weights = dict[str, float]
Cost = tuple[float, ...]
_PATIENCE = 2


def descend(grids: Mapping[str, Sequence[float]], start: Weights, cost_of: Callable[[Weights], Cost]) -> Weights:
    """Return the weights with the lowest cost that is found from `start`. Of equal ones, the earlier is kept.

    It walks along each weight's grid in both directions, until two values in a row are worse than the best, and repeats
    that while it helps. `cost_of` is called once for each point.
    """
    costs: dict[tuple[float, ...], Cost] = {}

    def cost(weights: Weights) -> Cost:
        if (point := tuple(weights.values())) not in costs:
            costs[point] = cost_of(weights)
        return costs[point]

    best, before = start, None
    while best != before:
        before = best
        for name, grid in grids.items():
            origin = best[name]
            for values in ([x for x in grid if x > origin], [x for x in reversed(grid) if x < origin]):
                misses = 0
                for value in values:
                    lowest, trial = cost(best), {**best, name: value}
                    if cost(trial) < lowest:
                        best, misses = trial, 0
                    elif cost(trial) > lowest and (misses := misses + 1) == _PATIENCE:
                        break
    return best
