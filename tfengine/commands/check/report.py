"""The result of `tfengine check`, as data and as text."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tfengine.tables import format_table


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An error or a warning, with the line, key, layer and option that it is about, where those are known."""

    message: str
    line: int | None = None
    key: str | None = None
    layer: str | None = None
    option: str | None = None


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    """One layer in the table of a network."""

    name: str
    layer_class: str
    axes: list[str]
    """The axes of the output. For a layer in a loop, they are those of one step."""
    dtype: str
    labels: int | None
    parameters: int
    place: str | None
    """For a layer of a loop, "in loop" if it runs step by step and "moved out" if it was hoisted."""

    def cells(self) -> list[str]:
        output = f"[{', '.join(self.axes)}]"
        if self.labels:
            output += f" of {self.labels}"
        elif self.dtype != "float32":
            output += f" {self.dtype}"
        parameters = f"{self.parameters:,}" if self.parameters else ""
        return [self.name, self.layer_class, parameters, self.place or "", output]


@dataclass
class Report:
    """Everything that the check of the config at the path `config` has found."""

    config: str
    errors: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Which datasets and checkpoints were compared with the config, and which could not be."""
    networks: dict[str, list[LayerRow]] = field(default_factory=dict)
    """The layers for "training" and, if the network chooses labels, for "search"."""
    unused_layers: list[Problem] = field(default_factory=list)
    unused_keys: list[Problem] = field(default_factory=list)

    @property
    def has_layer_errors(self) -> bool:
        return any(error.layer for error in self.errors)

    def add_error(self, error: Problem) -> None:
        """Add an error, unless the same one is listed already, perhaps with another prefix."""
        if not any(error.message.endswith(known.message) for known in self.errors):
            self.errors.append(error)

    def as_dict(self) -> dict[str, Any]:
        """Return the report for `--json`, where the errors have the key "faults"."""
        fields = {"faults" if name == "errors" else name: value for name, value in asdict(self).items()}
        return {"ok": not self.errors, **fields}

    def error_lines(self) -> list[str]:
        """Return a line for each error, in the order of the config's lines."""
        ordered = sorted(self.errors, key=lambda error: error.line or float("inf"))
        return [f"error: {self._with_location(error)}" for error in ordered]

    def summary_lines(self) -> list[str]:
        """Return the tables of layers if there is no error, then the warnings, the notes and the verdict."""
        lines = []
        if not self.errors:
            for mode, rows in self.networks.items():
                lines += _layer_table(mode, rows)
        lines += [f"warning: {self._with_location(warning)}" for warning in (*self.unused_layers, *self.unused_keys)]
        lines += [f"note: {note}" for note in self.notes]
        verdict = {0: "OK", 1: "1 error"}.get(len(self.errors), f"{len(self.errors)} errors")
        return [*lines, f"{self.config}: {verdict}"]

    def _with_location(self, problem: Problem) -> str:
        location = f"{self.config}:{problem.line}" if problem.line else self.config
        return f"{location}: {problem.message}"


def _layer_table(mode: str, rows: list[LayerRow]) -> list[str]:
    table = [["layer", "class", "parameters", "place", "axes"], *(row.cells() for row in rows)]
    heading = f"{mode}: {len(rows)} layers, {sum(row.parameters for row in rows):,} parameters"
    return [heading, *(f"  {line}" for line in format_table(table, right=[2])), ""]
