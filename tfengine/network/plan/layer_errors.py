"""Name the layer in an error, and stop at a network's first error or, for `tfengine check`, collect all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tfengine.errors import NetworkError, OptionError, explain
from tfengine.network.plan.paths import layer_path
from tfengine.tensor import Tensor


@contextmanager
def errors_in_layer(path: str, layer_class: object, inputs: Sequence[Tensor] = ()) -> Iterator[None]:
    """Turn any error in the block into a `NetworkError` that names the layer and lists its inputs."""
    try:
        yield
    except NetworkError:
        raise
    except Exception as error:
        layer = layer_path(path)
        option = error.option if isinstance(error, OptionError) else None
        separator = "," if option else ":"
        lines = [f'layer "{layer}" ({layer_class}){separator} {explain(error)}']
        lines += [f"  input {x}" for x in inputs]
        raise NetworkError("\n".join(lines), layer=layer, option=option) from error


@dataclass
class ErrorCollector:
    """Decides what happens to a network's errors: if it `collects`, they are kept in `found`, and otherwise raised."""

    collects: bool = False
    found: list[NetworkError] = field(default_factory=list)

    @contextmanager
    def catch(self) -> Iterator[None]:
        """Run a block. If errors are collected, a `NetworkError` in it only ends the block."""
        try:
            yield
        except NetworkError as error:
            if not self.collects:
                raise
            self.add(error)

    def add(self, error: NetworkError) -> None:
        """Keep `error`, unless one with the same message has been found."""
        if str(error) not in map(str, self.found):
            self.found.append(error)
