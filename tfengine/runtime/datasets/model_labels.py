"""Give each label id one meaning in the checkpoint, in all datasets and on all ranks."""

from collections.abc import Callable, Mapping, Sequence

from tfengine.checkpoints.labels import KeyLabels, checkpoint_labels, write_labels
from tfengine.checkpoints.names import Start, list_checkpoints
from tfengine.config.keys.settings import Settings
from tfengine.data import Dataset
from tfengine.data.corpora.vocabularies.built import BuiltVocabulary
from tfengine.distributed import DistributedContext
from tfengine.errors import DataError
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.datasets.label_values import label_values
from tfengine.runtime.datasets.loaded_labels import LabelNames, indexed_variables, loaded_labels


class ModelLabels:
    """Holds the model's label names for a whole job: those of the loaded variables, or else of the training data."""

    def __init__(self) -> None:
        self.by_key: dict[str, LabelNames] = {}
        self._to_store: dict[str, KeyLabels] = {}
        self._has_loaded = self._is_stored = False

    def settle_for_training(
        self,
        plan: NetworkPlan,
        settings: Settings,
        start: Callable[[], Start],
        train: Dataset | None,
        context: DistributedContext,
    ) -> None:
        """Decide on the labels of each key, and note the variables that they index.

        Call it for each network of the run.
        """
        if not self._has_loaded:
            self.by_key, self._to_store = context.from_rank_0(lambda: self._load(plan, settings, start(), train))
            self._has_loaded = True
        else:  # a later network with another number of labels has new variables for them
            dims = {key: labels.dim for key, labels in self._to_store.items()}
            resized = [key for key, tensor in plan.extern_data.items() if dims.get(key, tensor.dim) != tensor.dim]
            self.by_key = {key: labels for key, labels in self.by_key.items() if key not in resized}
        own = {key: train.label_names(key) for key in plan.data_keys} if train else {}
        for rank, labels in enumerate(context.gather(own)):
            owner = f'dataset "train" on rank {rank}' if context.num_ranks > 1 else 'dataset "train"'
            self.by_key = {key: LabelNames(names, owner) for key, names in labels.items() if names} | self.by_key
        for key in self.by_key.keys() & set(plan.data_keys):
            before = self._to_store[key].variables if key in self._to_store else None
            variables, names = sorted({*(before or ()), *indexed_variables(plan, key)}), self.by_key[key].names
            if key in self._to_store and list(self._to_store[key].names) == names:
                values = self._to_store[key].values
            else:
                values = label_values(train, key, names) if train else None
            self._to_store[key] = KeyLabels(
                names=names, dim=plan.extern_data[key].dim, variables=variables, values=values
            )
        self._is_stored = False

    @staticmethod
    def _load(
        plan: NetworkPlan, settings: Settings, start: Start, train: Dataset | None
    ) -> tuple[dict[str, LabelNames], dict[str, KeyLabels]]:
        """Return the labels of the loaded variables, and those that the run has stored so far."""
        if list_checkpoints(model := settings.checkpoints.model):
            return loaded_labels(plan, settings, start, built=()), dict(checkpoint_labels(model))
        vocabularies = train.vocabularies if train else {}
        built = [key for key, vocabulary in vocabularies.items() if isinstance(vocabulary, BuiltVocabulary)]
        return loaded_labels(plan, settings, start, built), {}

    def settle_for_inference(
        self,
        plan: NetworkPlan,
        settings: Settings,
        start: Callable[[], Start],
        of_training: Callable[[], Mapping[str, Sequence[str]]],
        context: DistributedContext,
    ) -> None:
        """Take the labels of the checkpoint. If it has stored none, `of_training` gives those of the training data."""

        def find() -> dict[str, LabelNames]:
            chosen = start()
            found = loaded_labels(plan, settings, chosen, built=())
            if chosen.prefix and checkpoint_labels(chosen.prefix):
                return found
            return {key: LabelNames(list(names), 'dataset "train"') for key, names in of_training().items()} | found

        if not self._has_loaded:
            self.by_key, self._has_loaded = context.from_rank_0(find), True

    def apply_to(self, dataset: Dataset) -> None:
        """Make a dataset use the model's label ids."""
        for key, labels in self.by_key.items():
            dataset.adopt_labels(key, labels.names, labels.owner)

    def store(self, model: str) -> None:
        """Write the labels file. Call it on rank 0, before the network's first checkpoint."""
        if not self._is_stored:
            write_labels(model, self._to_store)
            self._is_stored = True


def check_targets_are_complete(plan: NetworkPlan, dataset: Dataset) -> None:
    """Raise if some sequences lack a target, and a loss would take the missing target for a true one.

    A missing target has no frames. A framewise loss skips it, provided that the output has no frames either.
    """
    incomplete = dataset.incomplete_keys()
    complete = [plan.extern_data[key] for key in plan.data_keys if key not in incomplete]
    always_filled = {dim for tensor in complete for dim in tensor.dynamic_dims}
    for layer, node in plan.losses.items():
        key, loss = (node.target or "").removeprefix(DATA_PREFIX), node.loss
        if not loss or key not in incomplete:
            continue
        is_over_frames = plan.extern_data[key].dynamic_dims and not loss.needs_whole_sequences
        if not is_over_frames or always_filled.intersection(node.output.dynamic_dims):
            raise DataError(
                f'dataset "{incomplete[key]}": lacks the key "{key}", and the loss of layer "{layer}" cannot tell a '
                'missing target from a true one. Give every part that key in "data_map", or leave the part out.'
            )
