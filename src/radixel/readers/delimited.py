"""Reader for CSV, TSV and other delimited text files, optionally compressed."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Collection
from itertools import islice
from pathlib import Path

import numpy as np

from radixel._base.errors import InputError
from radixel.readers.body import TextBody, parse_text_body, split_rows
from radixel.readers.files import read_file_bytes
from radixel.readers.guess.foreign import refuse_foreign
from radixel.readers.header import find_header
from radixel.readers.options import ReadOptions
from radixel.readers.raw_table import MISSING_TOKENS, RawTable

# Maps the column names to the indices of the columns that must remain unparsed text, such as ids.
type VerbatimSelector = Callable[[list[str]], Collection[int]]

_SEPARATORS = "\t,;| "  # in order of preference
# Size of the sample from which the separator and the header are inferred.
_SAMPLE_ROWS = 50
_SAMPLE_CELLS = 20_000


def read_delimited(path: Path, options: ReadOptions, select_verbatim: VerbatimSelector) -> RawTable:
    """Read a delimited text file, inferring its separator and header."""
    data = read_file_bytes(path)
    if options.format is None and "layout" not in options.keep_flags:
        refuse_foreign(path, data)
    data = _convert_to_utf8(data, options.encoding)
    if re.match(rb"[-+\d.,]+( qid:\d+)?( \d+:[\d.]+){3}", data):
        raise InputError("The lines contain index:value pairs. Read them with --format svmlight.")
    try:
        separator = _infer_separator(data)
        data = _strip_leading_empty_columns(data, separator.encode())
        leading_rows, end_offsets = _read_leading_rows(data, separator)
        header = find_header(leading_rows, options.header_rows)
        if not (sample_rows := leading_rows[header.n_rows_before_data :]):
            raise InputError("The table has a header but no rows.")
        start_offset = (
            end_offsets[header.n_rows_before_data - 1] if header.n_rows_before_data else 0
        )
        if separator == ";":
            data = data[:start_offset] + _remove_thousands_dots(data[start_offset:])
        body = TextBody(
            data,
            start_offset,
            separator,
            header,
            sample_rows,
            verbatim_indices=select_verbatim(header.column_names),
            missing_tokens=[*MISSING_TOKENS, *options.missing],
        )
        raw_table = parse_text_body(body)
    except UnicodeDecodeError:
        raise _make_encoding_error(options.encoding) from None
    except csv.Error as error:
        raise InputError(
            f"The table is malformed ({error}). Check for an unbalanced quote."
        ) from None
    raw_table.notes += header.notes
    return raw_table.drop_empty_rows()


def _convert_to_utf8(data: bytes, encoding: str) -> bytes:
    """Transcode `data` to UTF-8, remove a byte order mark and convert bare CR line endings."""
    try:
        if codecs.lookup(encoding).name != "utf-8":
            data = data.decode(encoding).encode()
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    except UnicodeError:
        raise _make_encoding_error(encoding) from None
    if b"\0" in data[:4096]:
        raise _make_encoding_error(encoding)
    data = data.removeprefix(codecs.BOM_UTF8)
    return re.sub(rb"\r\n?", b"\n", data) if re.search(rb"\r[^\n]", data[: 2**22]) else data


def _strip_leading_empty_columns(data: bytes, separator: bytes) -> bytes:
    """Remove the empty columns of an exported sheet whose table does not start in column A."""
    if separator == b" " or re.search(rb"(?m)^[^%b\r\n]" % separator, data):
        return data
    lines = data.splitlines(keepends=True)
    n_empty_columns = min(
        (
            len(line) - len(stripped)
            for line in lines
            if (stripped := line.lstrip(separator)).strip()
        ),
        default=0,
    )
    return b"".join(line.removeprefix(separator * n_empty_columns) for line in lines)


def _remove_thousands_dots(body: bytes) -> bytes:
    """Rewrite 12.000 as 12000 in semicolon-separated rows.

    The rows are unchanged if any cell has a dot that can only be a decimal point.
    """
    cell_template = rb"(?m)(?:^|(?<=;))[ \"]*%b[ \"]*(?=;|\r?$)"
    decimal_pattern = rb"(?:0?\.\d+|\d+\.(?:\d\d?|\d{4,})|\d{4,}\.\d+)"
    if b"." not in body or re.search(cell_template % decimal_pattern, body):
        return body
    return re.sub(
        rb"(?<=;)[ \"]*[1-9]\d{0,2}(?:\.\d{3})+(?=[ \"]*(?:[;,\r\n]|$))",
        lambda match: match[0].replace(b".", b""),
        body,
    )


def _make_encoding_error(encoding: str) -> InputError:
    return InputError(
        f"The file is not {encoding.upper()} text. Specify its encoding with --encoding (cp1252 "
        "from Windows, utf-16 for Excel's 'Unicode Text'), or its format with --format."
    )


def _infer_separator(data: bytes) -> str:
    """Return the separator whose count outside quotes is most consistent over the first lines."""
    lines = list(islice((line for line in io.BytesIO(data) if line.strip()), _SAMPLE_ROWS))
    unquoted = re.sub(
        rb'"[^"]*"', b"x", b"".join(line[: 2**16].rstrip(b"\r\n") + b"\n" for line in lines)
    )
    # Skip comments, but not a header such as "#OTU ID": without the header, the semicolons in a
    # taxonomy column would score highest.
    lines = [
        line for line in unquoted.splitlines() if not re.match(rb"(?i)#(?!\w*[ _]?id\b)", line)
    ] or [b""]

    def score_separator(separator: str) -> tuple[bool, float, bool]:
        counts = np.array([line.count(separator.encode()) for line in lines])
        modal_count = np.bincount(counts).argmax()
        is_present = bool((counts > 0).mean() > 0.5)
        # Commas within numbers are absent from the header, which lowers their consistency.
        # Counts are not comparable if long lines may have been truncated above.
        consistency = float((counts == modal_count).mean()) if max(map(len, lines)) < 2**15 else 1.0
        # A space is chosen only if no other separator is present.
        return is_present and separator != " ", is_present * consistency, separator in "\t;"

    best_separator = max(_SEPARATORS, key=score_separator)
    if best_separator == " " and b" " not in lines[0] and not re.search(rb' [\d"]', data[: 2**16]):
        return ","  # The file has a single column of text that contains spaces.
    return best_separator if score_separator(best_separator)[1] else ","


def _read_leading_rows(data: bytes, separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the first rows as lists of cells, and the byte offset of the end of each row."""
    stream = io.BytesIO(data)
    rows, end_offsets = [], []
    n_cells = n_multicell_rows = 0
    for row in split_rows((line.decode() for line in stream), separator):
        rows.append(row)
        end_offsets.append(stream.tell())
        n_cells += len(row)
        n_multicell_rows += len(row) > 1
        if (
            len(rows) >= 20 * _SAMPLE_ROWS
            or n_multicell_rows >= _SAMPLE_ROWS
            or (n_cells > _SAMPLE_CELLS and n_multicell_rows > 3)
        ):
            break
    return rows, end_offsets
