"""What users' code in a layer dict gets to see. `tfengine.compat` has the dialect for code written against RETURNN."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfengine.backend import tf
from tfengine.tensor import Tensor

if TYPE_CHECKING:
    from tfengine.network.protocol.contexts import LayerContext


class Dialect:
    """The default dialect: TensorFlow as it is installed, and a `Tensor` for any layer or output."""

    def identity(self) -> str:
        """Return a text that changes with whatever its objects depend on besides the methods' arguments."""
        return ""

    def tensorflow(self, formula: str) -> Any:
        """Return the module that the name `tf` means in this formula."""
        return tf

    def functions(self) -> Mapping[str, Any]:
        """Return the functions that formulas may use, besides those of the eval layer."""
        return {}

    def data(self, x: Tensor) -> Any:
        """Return the object that `source(i, as_data=True)` gives for `x`."""
        return x

    def layer(self, output: Tensor | None, ctx: "LayerContext", sources: Sequence[Tensor] = (), **options: Any) -> Any:
        """Return the object that stands for a layer: as `self`, or as a source that a function is given."""
        return output

    def to_tensor(self, result: Any, sources: Sequence[Tensor], ctx: "LayerContext") -> Any:
        """Convert what a function given as `out_type` has returned to a `Tensor`, if it describes one."""
        return result
