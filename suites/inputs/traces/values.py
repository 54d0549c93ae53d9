"""From cells, as numbers or as text, to ids, bag numbers and weights."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from suites.inputs.traces.cells import GROUPED, NO_PAIRS, NUMBER, PAIR, Texts, replace, where
from suites.inputs.traces.trace import Raw, TraceError

_LIST = r"[a-z_]*\d+([\s,;|^]+[a-z_]*\d+)+[,;|]?|\[\s*(\d+|\d+[ ,].*|'.*)?\]"


def _take(raw: Raw, name: str, role: str) -> pa.ChunkedArray:
    """A column as integers, floats or text. It leaves `raw`, so that its text is freed once it is parsed."""
    pa.default_memory_pool().release_unused()
    cells = vars(raw).pop(name)
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind not in "biufSUM":
            raise TraceError(f"the {role}s are {cells.dtype}, not real numbers or text")
        cells = pa.chunked_array([cells.astype(cells.dtype.newbyteorder("="), copy=False)])
    cells = cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
    if pa.types.is_nested(cells.type) or (role == "id" and cells.type == pa.bool_()):
        raise TraceError(f"the {role}s are {cells.type}; give numbers, text or COLUMN.FIELD")
    if pa.types.is_floating(cells.type) or (role == "weight" and cells.type == pa.bool_()):
        cells = cells.cast(pa.float64())  # beside nulls, NaN is one more
        return pc.if_else(pc.is_nan(cells), None, cells) if cells.null_count else cells
    if "binary" in str(cells.type) or "uuid" in str(cells.type):
        texts = [c and c.decode(errors="backslashreplace") for c in cells.cast(pa.binary()).to_pylist()]
        return pa.chunked_array([texts], pa.string())
    return cells if pa.types.is_integer(cells.type) else cells.cast(pa.string())


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", ".").replace("\u2212", "-"))


def _list_advice(text: str) -> str:
    mark = next((mark for mark in "|;^, " if mark in text), "," if text.startswith("[") else "")
    return mark and f"; if a cell lists several ids, add --list-separator '{mark}'"


def _digits(column: Texts, text: str) -> str:
    if re.fullmatch(GROUPED, text):
        column.refuse(text, "has a thousands separator or a fraction; save plain digits" + _list_advice(text))
    if (value := _decimal(text)) != value.to_integral_value():
        column.refuse(text, "is fractional, not a whole number" + _list_advice(text))
    if abs(value) >= 10**11 and int(value.as_tuple().exponent) > 0:
        column.refuse(text, "has lost digits, as in a spreadsheet; save the ids as plain digits")
    return str(int(value))


def _ids_from_numerals(column: Texts, remap: bool) -> pa.ChunkedArray:
    digits = replace(column.present(), column.odd, lambda text: _digits(column, text))
    for wide_enough in (pa.int64(), pa.uint64(), pa.decimal256(76))[: 2 + remap]:
        with suppress(pa.ArrowInvalid):
            return digits.cast(wide_enough)
    if not remap:
        column.refuse(max(column.texts.drop_null().to_pylist(), key=len), "is over 64 bits; add --remap")
    return column.ranks(digits)


def _ids_from_names(column: Texts, remap: bool) -> pa.Array:
    first, bagged = column.words[0].as_py(), column.raw.offsets is not None
    pair = r"\d+:\d*\.\d+" if remap and not bagged else PAIR  # 3:17 may be a name
    column.refuse_any(where(column.words, rf"({PAIR}\s+)+{PAIR}|{pair}"), f"is not an id: {NO_PAIRS}")
    column.refuse_any(where(column.words, r"\[?\{'.*"), "is nested; name a field, as in COLUMN.FIELD")
    if bagged:
        column.refuse_any(where(column.words, r"\[.*\]"), "is nested; ids must be single values")
        column.refuse_any(where(column.words, r"\.\.\."), "stands for ids that were not saved")
    if lists := where(column.words, _LIST)[:99].to_pylist():
        column.refuse(text := max(lists, key=len), "is not one id" + _list_advice(text))
    names = column.names()
    if not remap:
        also = "".join(map(_list_advice, where(column.words, ".*[|;^, ].*")[:1].to_pylist()))
        column.refuse(first, f"is not a number{also}; if the ids are hashes or names, add --remap")
    column.raw.notes.append(f"ids taken as text, since {column.place(first)} has {first[:20]!r}")
    return column.ranks(names)


def check_whole(values: np.ndarray, place: Callable[[int], str], role: str, signed: bool = False) -> None:
    if values.dtype.kind not in "iuf":
        raise TraceError(f"the {role}s are {values.dtype}, not numbers")
    advice = "; if it is a category, not padding, add --remap" * (role == "id")
    faults = {} if signed else {f"is negative{advice}": values < 0}
    if values.dtype.kind == "f":
        faults["is not finite"] = ~np.isfinite(values)
        faults["is fractional, not a whole number"] = values != np.floor(values)
    for problem, found in faults.items():
        if found.any():
            raise TraceError(f"{place(int(found.argmax()))}: {role} {values[found.argmax()]} {problem}")


def _ids(cells: pa.ChunkedArray, raw: Raw, remap: bool) -> np.ndarray:
    if cells.type == pa.string():
        column = Texts(cells, raw, "id")
        cells = (_ids_from_names if len(column.words) else _ids_from_numerals)(column, remap)
    if not remap or pa.types.is_floating(cells.type):
        check_whole(values := np.asarray(cells.fill_null(0)), raw.place, "id", signed=remap)
    if remap:
        values = np.asarray(pc.rank(cells, tiebreaker="dense")) - 1
    elif int(values.max()) >= 2**63:
        raise TraceError(f"{raw.place(values.argmax())}: id {values.max()} is over 64 bits; add --remap")
    values = values.astype(np.int64, copy=False)
    return np.where(cells.is_null(), -1, values) if cells.null_count else values


def _bags(cells: pa.ChunkedArray, raw: Raw) -> np.ndarray:
    if cells.type == pa.string():
        column = Texts(cells, raw, "bag")
        if len(where(column.odd, NUMBER, False)):
            cells = column.ranks(column.names())
        else:  # 7, 07 and 7.0 are one bag
            cells = replace(column.present(), column.odd, lambda text: str(Fraction(_decimal(text))))
            try:
                cells = cells.cast(pa.int64())
            except pa.ArrowInvalid:
                cells = column.ranks(pc.ascii_ltrim(cells, "0"))
    if (missing := np.asarray(cells.is_null(nan_is_null=True))).any():
        raise TraceError(f"{raw.place(missing.argmax())}: the bag is missing; every row needs one")
    return pd.factorize(np.asarray(cells))[0].astype(np.int32)


def _weights(cells: pa.ChunkedArray, raw: Raw) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        return np.array(cells.cast(pa.float64(), safe=False).cast(pa.float32()))
    column = Texts(cells, raw, "weight")
    if not len(where(commas := where(column.odd, ".*,.*"), GROUPED, False)):
        column.refuse_any(commas, "may have a decimal comma or a thousands separator; use a decimal point")
    column.refuse_any(where(column.odd, NUMBER, False), "is not a plain number")
    plain = pc.replace_substring(pc.replace_substring(column.present(), ",", "."), "\u2212", "-")
    return np.array(plain.cast(pa.float64()).cast(pa.float32()))


def numbers(raw: Raw, remap: bool) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The ids, with -1 for an empty cell; their bags, numbered by first appearance; and their weights."""
    ids = _ids(_take(raw, "ids", "id"), raw, remap)
    bags = None if raw.bag_labels is None else _bags(_take(raw, "bag_labels", "bag"), raw)
    weights = None if raw.weights is None else _weights(_take(raw, "weights", "weight"), raw)
    pa.default_memory_pool().release_unused()
    if weights is not None and (bad := (ids >= 0) & ~np.isfinite(weights)).any():
        raise TraceError(f"{raw.place(bad.argmax())}: the weight is missing or not a finite float32")
    return ids, bags, weights
