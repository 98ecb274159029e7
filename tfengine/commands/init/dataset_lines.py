"""Generate the lines of a config that define its datasets, from its variable `columns`."""

from typing import Any

from tfengine.commands.init.data_summary import DataSummary
from tfengine.commands.init.literals import literal


def dataset_lines(summary: DataSummary, max_seqs: int, parts: int = 1) -> list[str]:
    """Return the lines for training, dev and test data. Each pass over the training set has `parts` epochs."""
    layout = "".join(f', "{name}": {literal(value)}' for name, value in summary.layout.items())
    order: dict[str, Any] = {"seq_ordering": f"laplace:.{max_seqs * 10}"}
    if parts > 1:
        order["partition_epoch"] = parts
    lines = [
        f'manifest = {{"class": "ManifestDataset", "columns": columns{layout}}}',
        f"# {summary.num_train} rows for training, batched by similar length, and {summary.num_dev} for validation.",
        f"train = {{**manifest, {literal(summary.train | order)[1:]}",
        f"dev = {{**manifest, {literal(summary.dev)[1:]}",
        "# `tfengine eval`, `search` and `forward` read dev, or the file that you pass as ++test FILE.",
        "search_data = forward_data = measure_data = "
        '{**manifest, "path": config.value("test")} if config.has("test") else "dev"',
    ]
    if "target_path" in summary.train:
        lines += [
            'if config.has("test_target"):  # the targets of that file',
            '    assert config.has("test"), "++test_target needs ++test FILE"',
            '    search_data["target_path"] = config.value("test_target")',
        ]
    return lines
