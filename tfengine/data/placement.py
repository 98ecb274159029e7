"""Tell a dataset which rank reads it. The placement is stored in the dataset, so it also reaches worker processes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """The rank that reads a dataset, and the part of the dataset that it reads.

    Pass it to :func:`~tfengine.data.init_dataset`. It applies to the dataset and to every dataset inside it.

    :param rank: This process's rank, from 0.
    :param num_ranks: The number of ranks.
    :param seed_offset: A number that is added to every seed, including a fixed one.
    :param whole: Make an epoch the entire corpus once, in the stored order and unsharded, whatever the options say of
        partitions, repetition and sampling. Filters still apply.
    :param is_share: Whether the dataset covers only some files of a corpus, so that it may be empty.
        ``DistributeFilesDataset`` sets this for its parts.
    :param keeps_order: With ``whole``, keep the dataset's ordering and shards.
    """

    rank: int = 0
    num_ranks: int = 1
    seed_offset: int = 0
    whole: bool = False
    is_share: bool = False
    keeps_order: bool = False

    @property
    def as_stored(self) -> bool:
        """Whether an epoch is the entire corpus in the stored order."""
        return self.whole and not self.keeps_order

    @property
    def may_be_empty(self) -> bool:
        """Whether other ranks or files have data too, so that an empty epoch is not an error."""
        return self.num_ranks > 1 or self.is_share


ALONE = Placement()
"""The default: a single process reads the dataset as its options say."""

EVERY_SEQ = Placement(whole=True, keeps_order=True)
"""An epoch has every sequence of the corpus once, in the dataset's own order."""
