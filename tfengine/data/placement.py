"""Where a dataset stands among several ranks. It is passed as an argument, so it survives pickling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """`seed_offset` is added to the seed of the dataset and of every dataset inside it.

    With `whole`, an epoch is the entire corpus once, whatever the options say of partitions, repetition and sampling.
    It is in the stored order and unsharded, unless `keeps_order` is set too.
    `is_share` marks a dataset over some of a corpus's files, which is no longer split among ranks.
    """

    rank: int = 0
    num_ranks: int = 1
    seed_offset: int = 0
    whole: bool = False
    is_share: bool = False
    keeps_order: bool = False

    @property
    def as_stored(self) -> bool:
        return self.whole and not self.keeps_order

    @property
    def may_be_empty(self) -> bool:
        """Whether others have data too, so that an epoch without any is no fault."""
        return self.num_ranks > 1 or self.is_share


ALONE = Placement()
EVERY_SEQ = Placement(whole=True, keeps_order=True)
