"""Start the inference of a cycle whose layers cannot guess their outputs, and drop the errors that guesses cause."""

from collections.abc import Mapping

from tfengine.errors import NetworkError
from tfengine.network.plan.nodes import BrokenNode, ParsedLayer, ParsedNode, ParsedPrev
from tfengine.tensor import Dim, Tensor, batch_dim

_DTYPES = {bool: "bool", int: "int32", float: "float32"}


def guess_when_stuck(parsed: Mapping[str, ParsedNode], specs: dict[str, Tensor]) -> bool:
    """Add a guess to `specs` for one "prev:" that has none, and return whether there was one. Later sweeps check it."""
    unknown = [node for node in parsed.values() if isinstance(node, ParsedPrev) and node.path not in specs]
    for guess in (_from_out_shape, _from_inputs, _from_initial_output):
        for node in unknown:
            source = parsed[node.of]
            if isinstance(source, ParsedLayer) and (x := guess(source, specs)):
                specs[node.path] = x.with_name(node.path)
                return True
    return False


def _from_out_shape(node: ParsedLayer, specs: Mapping[str, Tensor]) -> Tensor | None:
    if node.common.out_shape is None:
        return None
    dims = [dim for dim in node.common.out_shape if isinstance(dim, Dim)]
    dims.sort(key=lambda dim: (dim != batch_dim, dim.is_static(), dim.kind is Dim.Types.Feature, dim.name))
    like = _from_inputs(node, specs)
    return Tensor(node.path, dims, like.dtype if like else None)


def _from_inputs(node: ParsedLayer, specs: Mapping[str, Tensor]) -> Tensor | None:
    """Return the known input with the most axes. Boolean inputs are skipped: they are masks, not data."""
    known = [specs[path] for path in node.inputs if path in specs and specs[path].dtype != "bool"]
    return max(known, key=lambda x: len(x.dims), default=None)


def _from_initial_output(node: ParsedLayer, specs: Mapping[str, Tensor]) -> Tensor | None:
    dtype = _DTYPES.get(type(node.initial_output))
    return Tensor(node.path, [batch_dim], dtype) if dtype else None


def drop_consequences(parsed: Mapping[str, ParsedNode], errors: Mapping[str, NetworkError]) -> list[NetworkError]:
    """Return the `errors`, given by path, except those of nodes that saw a guess in place of a failed node."""
    broken = {path for path, node in parsed.items() if isinstance(node, BrokenNode)}
    num_broken = 0
    while errors and num_broken < len(broken):  # a broken node spoils later steps too
        num_broken = len(broken)
        broken |= {path for path, node in parsed.items() if not broken.isdisjoint(_values_read(node))}
    failed, kept = set[str](), []
    for path, node in parsed.items():
        if path in broken or not failed.isdisjoint(node.inputs):
            failed.add(path)
        elif path in errors:
            failed.add(path)
            kept.append(errors[path])
    return kept


def _values_read(node: ParsedNode) -> list[str]:
    return [*node.inputs, node.of] if isinstance(node, ParsedPrev) else node.inputs
