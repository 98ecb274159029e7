"""What a config imports to tune hyperparameters."""

from tfengine.config.hyperparameters import HyperParam

__all__ = ["HyperParam"]
