"""Stop at the first fault of a network or, for `tfengine check`, collect all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tfengine.errors import NetworkError


@dataclass
class ErrorCollector:
    collects: bool = False
    found: list[NetworkError] = field(default_factory=list)

    @contextmanager
    def noted(self) -> Iterator[None]:
        """If faults are collected, one in the block only ends the block."""
        try:
            yield
        except NetworkError as error:
            if not self.collects:
                raise
            self.add(error)

    def add(self, error: NetworkError) -> None:
        if str(error) not in map(str, self.found):
            self.found.append(error)
