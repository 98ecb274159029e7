"""What users' code in a layer dict gets to see. `tfengine.compat` has the dialect for code written against RETURNN."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfengine.backend import tf
from tfengine.tensor import Tensor

if TYPE_CHECKING:
    from tfengine.network.protocol.contexts import LayerContext


class Dialect:
    """The plain one: TensorFlow as it is installed, and a `Tensor` wherever a layer or its output is asked for."""

    def tensorflow(self, formula: str) -> Any:
        """What `tf` means in this formula."""
        return tf

    def functions(self) -> Mapping[str, Any]:
        """Names that formulas may use, beyond those of the eval layer."""
        return {}

    def data(self, x: Tensor) -> Any:
        """For `source(i, as_data=True)`."""
        return x

    def layer(self, output: Tensor | None, ctx: "LayerContext", sources: Sequence[Tensor] = (), **options: Any) -> Any:
        """For `self`, and for the sources that a function is given."""
        return output

    def described(self, result: Any, sources: Sequence[Tensor], ctx: "LayerContext") -> Any:
        """What a function given as `out_type` has returned, as a `Tensor` if it describes one."""
        return result
