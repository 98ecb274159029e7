"""The layer that writes its input to an HDF file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import final

from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import only_source
from tfengine.network.protocol.capabilities import HasSideEffects
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import zero_padding
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class HdfDumpLayer(HasSideEffects, MultiSourceLayer):
    """Writes its source to the HDF file `filename`, with the layers in `extra` as further keys, and passes it on.

    With `is_output_layer` it does so in every task. The file appears when the task ends or, with `dump_per_run`, after
    each pass over a dataset. `filename` may then hold `{dataset_name}` and `{epoch}`, or be a function of these.
    A file that exists is an error, unless `extend_existing_file` is set. `labels` names the labels or features.

    `dump_whole_batches` writes each batch as one sequence, with zeros as padding and its tags joined by `<->`. The keys
    `seq_tags`, `seq_sizes` and `<extra>_seq_lens` tell its rows apart. It may hold the hypotheses of a search.
    """

    layer_class = "hdf_dump"
    only_copies = True

    filename: str | Callable[..., str]
    extra: Mapping[str, str] | None = None
    labels: Sequence[str] | None = None
    dump_whole_batches: bool = False
    dump_per_run: bool = False
    extend_existing_file: bool = False

    def references(self) -> dict[str, str]:
        return dict(self.extra or {})

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if ctx.in_loop:
            raise UserError('is supported only outside loops. Put it after the loop, and read "<loop>/<layer>".')
        if "data" in ctx.refs or any(batch_dim not in x.dims for x in (*sources, *ctx.refs.values())):
            raise OptionError("extra", 'every layer to write needs a batch axis, and the key "data" is the source\'s.')
        return Plan(output=only_source(sources), needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        if ctx.beam and not self.dump_whole_batches:
            raise UserError('gets several hypotheses. Put a "decide" layer in between.')
        values = {"data": sources[0], **ctx.refs}
        if self.dump_whole_batches:
            values = {key: x.with_value(zero_padding(x)) for key, x in values.items()}
        ctx.dump(
            self.filename,
            values,
            labels=self.labels,
            per_pass=self.dump_per_run,
            extends=self.extend_existing_file,
            whole_batches=self.dump_whole_batches,
        )
        return sources[0].raw_tensor
