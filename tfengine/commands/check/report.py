"""What a check has found, as data and as text."""

from dataclasses import dataclass, field

from tfengine.tables import format_table


@dataclass(frozen=True, kw_only=True)
class Finding:
    message: str
    line: int | None = None
    key: str | None = None
    layer: str | None = None
    option: str | None = None


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    name: str
    layer_class: str
    axes: list[str]
    """In a loop, those of one step."""
    dtype: str
    labels: int | None
    parameters: int
    place: str | None
    """For a layer of a loop: "in loop", or "moved out"."""

    def cells(self) -> list[str]:
        kind = f" of {self.labels}" if self.labels else "" if self.dtype == "float32" else f" {self.dtype}"
        count = f"{self.parameters:,}" if self.parameters else ""
        return [self.name, self.layer_class, count, self.place or "", f"[{', '.join(self.axes)}]{kind}"]


@dataclass
class Report:
    config: str
    faults: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was compared, and what could not be."""
    networks: dict[str, list[LayerRow]] = field(default_factory=dict)
    """For "training" and, if the network has a choice layer, "search"."""
    unused_layers: list[Finding] = field(default_factory=list)
    unused_keys: list[Finding] = field(default_factory=list)

    def add(self, fault: Finding) -> None:
        if not any(fault.message.endswith(known.message) for known in self.faults):
            self.faults.append(fault)

    def errors(self) -> list[str]:
        ordered = sorted(self.faults, key=lambda fault: fault.line or float("inf"))
        return [f"error: {self._placed(fault)}" for fault in ordered]

    def description(self) -> list[str]:
        lines = [line for mode, rows in self.networks.items() if not self.faults for line in _table(mode, rows)]
        lines += [f"warning: {self._placed(finding)}" for finding in (*self.unused_layers, *self.unused_keys)]
        count = f"{len(self.faults) or 'no'} fault{'s' * (len(self.faults) != 1)}"
        return [*lines, *(f"note: {note}" for note in self.notes), f"{self.config}: {count}"]

    def _placed(self, finding: Finding) -> str:
        return f"{self.config}{f':{finding.line}' if finding.line else ''}: {finding.message}"


def _table(mode: str, rows: list[LayerRow]) -> list[str]:
    table = [["layer", "class", "parameters", "place", "axes"], *(row.cells() for row in rows)]
    aligned = (f"  {line}" for line in format_table(table, right=[2]))
    return [f"{mode}: {len(rows)} layers, {sum(row.parameters for row in rows):,} parameters", *aligned, ""]
