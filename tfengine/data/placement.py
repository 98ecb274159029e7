"""Where a dataset stands among several ranks. It is passed as an argument, so it survives pickling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """`seed_offset` is added to the seed of the dataset and of every dataset inside it.

    With `whole`, an epoch is the entire corpus once, as stored, whatever the options say of order and parts.
    """

    rank: int = 0
    num_ranks: int = 1
    seed_offset: int = 0
    whole: bool = False


ALONE = Placement()
