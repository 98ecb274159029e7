"""What was found, as text."""

import json
from collections.abc import Iterable, Sequence

from tfengine.commands.inspect.checkpoints import CheckpointReport
from tfengine.commands.inspect.datasets import DatasetReport, Key, Labels, Lengths
from tfengine.commands.inspect.statistics import Statistics
from tfengine.tables import format_table

_BAR, _MOST_NAMED, _SAMPLE_WIDTH = 40, 8, 100


def checkpoint_text(report: CheckpointReport) -> str:
    rows = [["variable", "shape", "dtype", "size", "mean", "deviation", "least", "greatest", ""]]
    for variable in report.variables:
        shape = str(list(variable.shape))
        rows.append([variable.name, shape, variable.dtype, f"{variable.size:,}", *_figures(variable.values)])
    totals = f"{len(report.variables)} variables, {report.parameters:,} parameters, {report.bytes / 1e6:,.2f} MB"
    return "\n".join(
        [f"{report.checkpoint}: step {report.step:,}, {totals}", *format_table(rows, right=range(3, len(rows[0])))]
    )


def datasets_text(reports: Sequence[DatasetReport]) -> str:
    train = next((report for report in reports if report.name == "train" and report.is_whole), None)
    return "\n\n".join("\n".join(_dataset_lines(report, train)) for report in reports)


def _dataset_lines(report: DatasetReport, train: DatasetReport | None) -> Iterable[str]:
    count = f"{'' if report.is_whole else 'the first '}{report.sequences:,} sequences"
    yield f'dataset "{report.name}" ({report.dataset_class}): {count}'
    for name, key in report.keys.items():
        yield f'\n  key "{name}": [{", ".join(str(size or "T") for size in key.shape)}] {key.dtype}'
        yield from (f"    {line}" for line in _key_lines(key, train.keys.get(name) if train else None))
    for sample in report.samples:
        yield "\n" * (sample is report.samples[0]) + f'  sample "{sample.tag}"'
        for name, text in sample.keys.items():
            yield f"    {name}: {text[:_SAMPLE_WIDTH]}{' ...' * (len(text) > _SAMPLE_WIDTH)}".replace("\n", "\\n")
    if report.padding:
        yield "\n  padding with " + ", ".join(f"{name} {value}" for name, value in report.batching.items())
        rows = [["seq_ordering", "batches", *report.padding[0].shares, ""]]
        for entry in report.padding:
            shares = [f"{share:.1%}" for share in entry.shares.values()]
            rows.append([entry.ordering, f"{entry.batches:,}", *shares, "in use" * entry.is_configured])
        yield from (f"    {line}" for line in format_table(rows, right=range(1, len(rows[0]))))


def _key_lines(key: Key, in_train: Key | None) -> Iterable[str]:
    if key.lengths:
        yield from _length_lines(key.lengths)
    if key.labels:
        yield from _label_lines(key.labels, in_train.labels if in_train else None)
    if key.values:
        mean, deviation, least, greatest, fault = _figures(key.values)
        yield f"values: mean {mean}, deviation {deviation}, from {least} to {greatest}{', ' * bool(fault)}{fault}"


def _length_lines(lengths: Lengths) -> Iterable[str]:
    middle = f"median {lengths.median:g}, mean {lengths.mean:.1f}"
    yield f"lengths: {lengths.least:,} to {lengths.greatest:,}, {middle}, {lengths.total:,} in all"
    most = max(count for *_, count in lengths.histogram)
    rows = [[str(low) if low == high else f"{low}-{high}", f"{count:,}"] for low, high, count in lengths.histogram]
    for line, (*_, count) in zip(format_table(rows, right=(0, 1)), lengths.histogram, strict=True):
        yield f"  {line} {'#' * -(-count * _BAR // most)}".rstrip()


def _label_lines(labels: Labels, in_train: Labels | None) -> Iterable[str]:
    used = len(labels.counts)
    yield (
        f"labels: {used:,} of {labels.size:,} occur ({used / labels.size:.1%})" if labels.size else f"labels: {used:,}"
    )
    counted = [f"{_quoted(name)} {count:,}" for name, count in labels.counts.items()]
    new = [name for name in labels.counts if name not in in_train.counts] if in_train else []
    lists = {
        "most often": counted[:_MOST_NAMED],
        "least often": counted[_MOST_NAMED:][::-1][:_MOST_NAMED],
        "never": list(map(_quoted, labels.unused)),
        "not in train": list(map(_quoted, new)),
    }
    for title, items in lists.items():
        if items:
            more = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
            yield f"  {title}: {', '.join(items[:_MOST_NAMED])}{more}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _figures(values: Statistics) -> list[str]:
    numbers = (values.mean, values.deviation, values.least, values.greatest)
    fault = f"{values.not_finite:,} NOT FINITE" if values.not_finite else ""
    return [*("-" if number is None else f"{number:.4g}" for number in numbers), fault]
