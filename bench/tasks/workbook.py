"""Reads the rows of an xlsx file, and refuses the cells that do not hold what a person sees in them."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

from bench.errors import UserError
from bench.tasks.columns import MAX_COLUMNS, Row, check_size, column, counted, header_row, no_header


def workbook_rows(path: Path) -> Iterator[Row]:
    import openpyxl  # with defusedxml installed it refuses XML entities

    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as stream:
            check_size(sum(member.file_size for member in archive.infolist()), "its unpacked content")
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which do not matter here
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheet, start, names = _questions_sheet(book)
            used = {index for index, name in enumerate(names, 1) if column(name)}
            with archive.open(sheet._worksheet_path) as xml:
                _check_hidden_blanks(xml, start, used)
            for number, cells in counted(sheet.iter_rows(min_row=start + 1, max_col=max(used)), start + 1):
                values = {names[index - 1]: _value(cells[index - 1], number) for index in used}
                yield Row(f"row {number}", dict.fromkeys(names) | values)
    except (zipfile.BadZipFile, zlib.error, SyntaxError, ValueError, LookupError, TypeError) as error:
        raise UserError(
            f"it is not a sound xlsx workbook ({type(error).__name__}). Save it again, without a password."
        ) from None


def _questions_sheet(book: Any) -> tuple[Any, int, list[str]]:
    found = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs declare too few rows, and the rest would be skipped
        rows = (list(islice(row, MAX_COLUMNS + 1)) for row in sheet.iter_rows(values_only=True))
        if header := header_row(rows):
            found.append((sheet, *header))
    if not found:
        raise no_header()
    if len(found) > 1:
        titles = " and ".join(repr(sheet.title) for sheet, _, _ in found)
        raise UserError(f"the sheets {titles} each hold questions. Put them on one sheet, with a `split` column.")
    return found[0]


def _value(cell: Any, number: int) -> object:
    if cell.data_type == "e":
        raise UserError(f"row {number}: cell {cell.coordinate} holds the error {cell.value}. Type its value as text.")
    if type(cell.value) in (int, float) and cell.number_format.endswith("0%"):
        return f"{cell.value * 100:.12g}%"
    return cell.value


def _check_hidden_blanks(xml: IO[bytes], header: int, used: set[int]) -> None:
    """Merged cells and formulas with no saved result read as empty, and openpyxl's streaming mode does not tell."""
    from defusedxml.ElementTree import iterparse
    from openpyxl.utils import range_boundaries

    for _, element in iterparse(xml):
        kind = element.tag.rpartition("}")[2]
        if kind == "mergeCell":
            place, cause = element.get("ref"), "are merged. Unmerge them and fill in each one"
        elif kind == "c" and _uncomputed(element):
            place, cause = element.get("r"), "has a formula with no saved result. Open and save the file in Excel"
        else:
            if kind == "row":
                element.clear()
            continue
        left, top, right, bottom = range_boundaries(place)
        if bottom > header and any(left <= index <= right for index in used):
            raise UserError(f"row {top}: {place} {cause}.")


def _uncomputed(cell: Any) -> bool:
    parts = {child.tag.rpartition("}")[2]: child.text for child in cell}
    return "f" in parts and not parts.get("v") and cell.get("t") != "str"
