"""Read references from lines of text, or from a corpus in any format of manifests."""

from collections.abc import Sequence

from tfengine.commands.score.pairing import Texts
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.formats import find_format, probe_of, with_likely_format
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
from tfengine.data.io.file_content import read_text, stripped_lines
from tfengine.errors import DataError


def references_from_file(
    path: str, column: str | None, options: TableOptions, all_columns: Sequence[str] = ()
) -> Texts:
    """Read references from a text file, or from `column` of a manifest.

    The file is a manifest if its extension or format says so, or if a column or table options are given.
    `all_columns` lists all columns with references, which therefore are no inputs.
    """
    probe = probe_of(path, options)
    options = with_likely_format(path, options)
    if column is None and not (options.layout() or probe.has_table_ending or find_format(path, options)):
        return Texts(path, stripped_lines(path, read_text(path)))
    table = survey(path, options, [column] if column else [], "--column")
    column = column or table.usual_target
    chosen = table.named(column, "--column") if column else _reference_column(table)
    texts = []
    for row, cell in zip(table.rows, chosen.cells, strict=True):
        with prefix_errors(f'{row.path}:{row.line}: column "{chosen.name}"'):
            texts.append(cell_text(cell))
    others = [other for other in table.columns.values() if other is not chosen]
    # Candidate tags, in a ManifestDataset's order of preference, and then any column that "tag_column" may name.
    tag_column = by_name(others, ("seqtag", "tag", "id"))
    named = [_as_tags(tag_column)] if tag_column else []
    recordings = [_as_part_tags(other, table) for other in others if other.kind == "audio"]
    numbered = [f"row-{number}" for number in range(len(texts))]
    no_inputs = (*ASIDE_NAMES, *map(plain_name, all_columns))
    inputs = [other.texts for other in others if other.kind in ("text", "numbers") and not by_name([other], no_inputs)]
    # A table with tags of its own may well lack the inputs.
    return Texts(
        path, texts, [*named, *recordings, numbered, *map(_as_tags, others)], [] if named else inputs, chosen.name
    )


def _as_part_tags(column: SurveyedColumn, table: Survey) -> list[str]:
    """Return the tags of a column of recordings: each file name with its segment's times."""
    return [tag + PartOptions().suffix(row) for tag, row in zip(_as_tags(column), table.rows, strict=True)]


def _as_tags(column: SurveyedColumn) -> list[str]:
    return [str(cell).replace("\\", "/") for cell in column.cells]


def _reference_column(table: Survey) -> SurveyedColumn:
    """Return the column that holds the references, or raise if that is ambiguous."""
    texts = [column for column in table.columns.values() if column.kind in ("text", "numbers") and any(column.cells)]
    main = [column for column in texts if not by_name([column], ASIDE_NAMES)]
    named = [column for column in main if by_name([column], TEXT_NAMES + LABEL_NAMES)]
    # "text" is the input where there is a label or a translation beside it.
    named = [column for column in named if not by_name([column], ("text", "sentence"))] or named
    has_recordings = len(texts) < len(table.columns)
    if len(named) == 1 and not (has_recordings and by_name(main, ("text", "sentence")) not in (None, named[0])):
        return named[0]
    is_input_and_target = len(main) == 2 and not has_recordings
    if not named and (len(main) == 1 or is_input_and_target):
        return main[-1]
    listed = ", ".join(f'"{name}"' for name in table.columns)
    raise DataError(f"{table.path}: cannot tell which of {listed} holds the references. Name it with --column.")
