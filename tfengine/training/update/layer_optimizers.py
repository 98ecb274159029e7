"""The optimizers that single layers name in their option `updater_opts`."""

from tfengine.config.keys.settings import UpdateSettings
from tfengine.errors import ConfigError, NetworkError
from tfengine.network.plan.planning import NetworkPlan
from tfengine.training.update.optimizers import Optimizer, choose_optimizer


def own_optimizers(plan: NetworkPlan, settings: UpdateSettings) -> dict[str, Optimizer]:
    """Return the optimizer of each variable whose layer names one."""
    optimizers = {}
    for name, variable in plan.variables.items():
        if given := variable.updater_opts.get("optimizer"):
            own = UpdateSettings(optimizer=given, optimizer_epsilon=settings.optimizer_epsilon)
            try:
                optimizers[name] = choose_optimizer(own, plan.settings.behavior_version)
            except ConfigError as error:
                message = f'layer "{variable.layer}", option "updater_opts": {error}'
                raise NetworkError(message, layer=variable.layer, option="updater_opts") from None
    return optimizers
