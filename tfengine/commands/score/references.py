"""Read references from lines of text, or from a manifest."""

import re
from collections.abc import Sequence

from tfengine.commands.score.hypotheses import lines_of
from tfengine.commands.score.pairing import Texts
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.manifest.columns import cell_text
from tfengine.data.corpora.manifest.parts import PartOptions
from tfengine.data.corpora.manifest.survey import (
    ASIDE_NAMES,
    LABEL_NAMES,
    TEXT_NAMES,
    Survey,
    SurveyedColumn,
    by_name,
    survey,
)
from tfengine.data.corpora.manifest.tables import TableOptions, plain_name
from tfengine.data.io.file_content import read_text
from tfengine.errors import DataError


def from_file(path: str, column: str | None, options: TableOptions, all_columns: Sequence[str] = ()) -> Texts:
    """A manifest is known by its ending, or by a `column` or `options` being given. `all_columns` hold references."""
    if (
        column is None
        and not options.layout()
        and not re.search(r"\.([ct]sv|jsonl?|ndjson)(\.gz)?$", path, re.IGNORECASE)
    ):
        return Texts(path, lines_of(path, read_text(path)))
    table = survey(path, options, [column] if column else [], "--column")
    chosen = table.named(column, "--column") if column else _reference_column(table)
    texts = []
    for row, cell in zip(table.rows, chosen.cells, strict=True):
        with prefix_errors(f'{path}:{row.line}: column "{chosen.name}"'):
            texts.append(cell_text(cell))
    others = [other for other in table.columns.values() if other is not chosen]
    # In a ManifestDataset's own order of preference, and then whatever its "tag_column" may have named.
    named = [_as_tags(other) for other in [by_name(others, ("seqtag", "tag", "id"))] if other]
    recordings = [_as_part_tags(other, table) for other in others if other.kind == "audio"]
    numbered = [f"row-{number}" for number in range(len(texts))]
    no_inputs = (*ASIDE_NAMES, *map(plain_name, all_columns))
    inputs = [other.texts for other in others if other.kind in ("text", "numbers") and not by_name([other], no_inputs)]
    # A table with tags of its own may well lack the inputs.
    return Texts(path, texts, [*named, *recordings, numbered, *map(_as_tags, others)], [] if named else inputs)


def _as_part_tags(column: SurveyedColumn, table: Survey) -> list[str]:
    return [tag + PartOptions().suffix(row) for tag, row in zip(_as_tags(column), table.rows, strict=True)]


def _as_tags(column: SurveyedColumn) -> list[str]:
    return [str(cell).replace("\\", "/") for cell in column.cells]


def _reference_column(table: Survey) -> SurveyedColumn:
    texts = [column for column in table.columns.values() if column.kind in ("text", "numbers") and any(column.cells)]
    main = [column for column in texts if not by_name([column], ASIDE_NAMES)]
    named = [column for column in main if by_name([column], TEXT_NAMES + LABEL_NAMES)]
    # "text" is the input where there is a label or a translation beside it.
    named = [column for column in named if not by_name([column], ("text", "sentence"))] or named
    has_recordings = len(texts) < len(table.columns)
    if len(named) == 1 and not (has_recordings and by_name(main, ("text", "sentence")) not in (None, named[0])):
        return named[0]
    if not named and len(main) in ((1,) if has_recordings else (1, 2)):
        return main[-1]
    listed = ", ".join(f'"{name}"' for name in table.columns)
    raise DataError(f"{table.path}: cannot tell which of {listed} holds the references. Name it with --column.")
