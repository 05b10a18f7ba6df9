"""Reads the rows of a CSV, TSV, JSON, JSON Lines or Parquet file, without interpreting any cell."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.errors import UserError
from bench.tasks.columns import MAX_SEPARATORS, Row, check_names, check_size, column, counted, header_row, no_header
from bench.tasks.workbook import workbook_rows

_DELIMITERS = ",\t;|"


def read_rows(path: Path) -> Iterator[Row]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise UserError(f"its name must end in one of {', '.join(READERS)}. Save it in one of those formats.")
    check_size(path.stat().st_size, "the file")
    return reader(path)


def _text(path: Path) -> io.StringIO:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'line {line}: the text is not UTF-8. Save it as UTF-8 ("CSV UTF-8" in Excel).') from None
    if sum(map(text.count, _DELIMITERS)) > MAX_SEPARATORS:
        raise UserError(f"it is over the limit of {MAX_SEPARATORS:,} separators. Remove rows or unused columns.")
    return io.StringIO(text)


def _delimited(path: Path) -> Iterator[Row]:
    text = _text(path)
    for delimiter in _DELIMITERS:  # the right one is the one that yields the header
        text.seek(0)
        rows = _cells(text, delimiter)
        try:
            header = header_row(rows)
        except csv.Error:
            continue
        if header:
            return _records(rows, *header)
    raise no_header()


def _cells(text: io.StringIO, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)


def _records(rows: Iterator[list[str]], number: int, names: list[str]) -> Iterator[Row]:
    named = max(index for index, name in enumerate(names, 1) if name)
    uneven, widths = None, set()
    try:
        for number, cells in counted(rows, number + 1):  # noqa: B020  (the handler needs the last good row)
            if not any(cell.strip() for cell in cells):
                continue
            row = Row(f"row {number}", dict(zip(names, cells, strict=False)))
            widths.add(len(cells))
            if len(cells) != len(names):
                uneven = uneven or row.fault(
                    f"it has {len(cells)} cells and the header has {len(names)}. "
                    "Give it a cell for each column, and put quotes around text that holds the separator."
                )
            # A stray or missing separator shifts the cells after it. Only one at the end of every row is harmless.
            if uneven and (len(widths) > 1 or len(cells) < named or any(map(str.strip, cells[len(names) :]))):
                raise uneven
            yield row
    except csv.Error as error:
        raise UserError(
            f"row {number + 1}: a quotation mark is unmatched or a cell is too long ({error}). "
            'Put quotes around the whole cell, and write a quotation mark inside it as "".'
        ) from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has the same key twice")
    return record


def parse_json(text: str) -> Any:
    """Decimals stay as typed, so an option of 1.50 keeps its zero. NaN is how pandas writes an empty cell."""
    return json.loads(text, object_pairs_hook=_unique_keys, parse_float=str, parse_constant=lambda _: None)


def _parsed(text: str, line: int | None) -> Any:
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        layout = "A .jsonl file has one object on each line, and a .json file is one list of objects."
        raise UserError(f"line {line or error.lineno}: this is not valid JSON ({error.msg}). {layout}") from None
    except (ValueError, RecursionError) as error:
        cause = "the JSON is nested too deeply" if isinstance(error, RecursionError) else error
        raise UserError(
            f"{f'line {line}: ' if line else ''}{cause}. Write one flat object for each question."
        ) from None


def _object_row(record: object, where: str) -> Row:
    if not isinstance(record, dict):
        raise UserError(f'{where}: this is not an object. Write it as {{"question": ..., "answer": ...}}.')
    check_names(list(record), where)
    return Row(where, record)


def _json_lines(path: Path) -> Iterator[Row]:
    for number, line in counted(_text(path)):
        if line.strip():
            yield _object_row(_parsed(line, number), f"line {number}")


def _json(path: Path) -> Iterator[Row]:
    records = _parsed(_text(path).read(), None)
    if not isinstance(records, list):
        raise UserError('it must be one list of objects: [{"question": ..., "answer": ...}, ...].')
    for number, record in counted(records):
        yield _object_row(record, f"record {number}")


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(sum(group.total_byte_size for group in groups), "its unpacked content")
            names = file.schema_arrow.names
            check_names(names, "its schema")
            unread = dict.fromkeys(names)
            # Small batches, because a value that is stored once can stand in every row.
            batches = file.iter_batches(64, columns=[name for name in names if column(name)])
            for number, record in counted(record for batch in batches for record in batch.to_pylist()):
                yield Row(f"row {number}", unread | record)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise UserError(f"it is not a sound Parquet file ({error}). Export it again.") from None


READERS: dict[str, Callable[[Path], Iterator[Row]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".parquet": _parquet,
    ".xlsx": workbook_rows,
}
