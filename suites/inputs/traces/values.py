"""From cells, as numbers or as text, to ids, bag numbers and weights."""

import re
import unicodedata
from decimal import Decimal
from typing import NoReturn

import numpy as np
import pandas as pd

from suites.inputs.traces.trace import Raw, TraceError

NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
HASH = re.compile(r"(0x)?[0-9a-f]+", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'\u2019 ]\d{3})+(\.\d*)?|[1-9]\d{0,2}(\.\d{3}){2,}")
NO_VALUE = re.compile(r"#?n/?a|<na>|nan|null|none|\\n", re.IGNORECASE)
_INT64_MAX = 2**63 - 1


class _Distinct:
    """A column as its distinct values, so that each is parsed once."""

    def __init__(self, cells: np.ndarray, raw: Raw, role: str) -> None:
        self.codes, values = pd.factorize(cells.astype(object), use_na_sentinel=False)
        self.texts = [_text(value) for value in values]
        self._raw, self._role = raw, role

    def place(self, code: int) -> str:
        return self._raw.place(int(np.argmax(self.codes == code)))

    def refuse(self, code: int, problem: str) -> NoReturn:
        raise TraceError(f"{self.place(code)}: {self._role} {self.texts[code][:60]!r} {problem}")

    def first_non_number(self) -> int | None:
        odd = (code for code, text in enumerate(self.texts) if not _numeric(text) and not _missing(text))
        return next(odd, None)

    def text_keys(self) -> list[tuple[str, str] | None]:
        """Keys whose order ignores letter case. Only hex digits are equal in either case."""
        if all(HASH.fullmatch(text) or _missing(text) for text in self.texts):
            return [None if _missing(text) else (text.lower(), "") for text in self.texts]
        self._refuse_stray()
        spellings: dict[str, str] = {}
        for text in self.texts:
            if (other := spellings.setdefault(text.casefold(), text)) != text:
                self._raw.notes.append(f"letter case tells {self._role} {other[:20]!r} from {text[:20]!r}")
                break
        return [(text.casefold(), text) if text else None for text in self.texts]

    def _refuse_stray(self) -> None:
        """One word among numbers is a total, a unit or a typing error, not a name."""
        words = np.array([not _numeric(text) and not _missing(text) for text in self.texts])
        if words[self.codes].sum() == 1 and len(self.texts) > 2:
            self.refuse(int(words.argmax()), "is the only one that is not a number; fix or remove that row")

    def ranks(self, keys: list) -> np.ndarray:
        """Each cell's place among the sorted keys, or -1 without a key."""
        rank = {key: place for place, key in enumerate(sorted({key for key in keys if key is not None}))}
        return np.array([rank.get(key, -1) for key in keys], np.int64)[self.codes]


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return "" if value is None or value != value else unicodedata.normalize("NFKC", str(value)).strip()


def _missing(text: str) -> bool:
    return not text or bool(NO_VALUE.fullmatch(text))


def _numeric(text: str) -> bool:
    return bool(NUMBER.fullmatch(text) or _GROUPED.fullmatch(text))


def _decimal(text: str) -> Decimal:
    return Decimal(text.replace(",", ".").replace("\u2212", "-"))


def _whole(column: _Distinct, code: int) -> int | None:
    text = column.texts[code]
    if _missing(text):
        return None
    if _GROUPED.fullmatch(text):
        column.refuse(code, "has a thousands separator or a fraction; save the ids as plain digits")
    value = _decimal(text)
    if value < 0:
        column.refuse(code, "is negative")
    if value != value.to_integral_value():
        column.refuse(code, "is fractional, not a whole number")
    if value >= 10**11 and int(value.as_tuple().exponent) > 0:
        column.refuse(code, "has lost digits, as in a spreadsheet; save the ids as plain digits")
    return int(value)


def _ids_from_text(raw: Raw, remap: bool) -> np.ndarray:
    column = _Distinct(raw.ids, raw, "id")
    odd = column.first_non_number()
    if odd is not None:
        if not remap:
            column.refuse(odd, "is not a number; if the ids are hashes or names, add --remap")
        raw.notes.append(f"ids taken as text, since {column.place(odd)} has {column.texts[odd][:20]!r}")
        return column.ranks(column.text_keys())
    numbers = [_whole(column, code) for code in range(len(column.texts))]
    if remap:
        return column.ranks(numbers)
    for code, number in enumerate(numbers):
        if number is not None and number > _INT64_MAX:
            column.refuse(code, "does not fit in 64 bits; add --remap")
    return np.array([-1 if number is None else number for number in numbers], np.int64)[column.codes]


def whole_numbers(values: np.ndarray, raw: Raw, role: str) -> None:
    """Refuse an array unless it holds non-negative whole numbers."""
    if values.dtype.kind not in "iuf":
        raise TraceError(f"the {role}s are {values.dtype}, not numbers")
    faults = {"is negative": values < 0}
    if values.dtype.kind == "f":
        faults["is not finite"] = ~np.isfinite(values)
        faults["is fractional, not a whole number"] = values != np.floor(values)
    for problem, found in faults.items():
        if found.any():
            position = int(found.argmax())
            raise TraceError(f"{raw.place(position)}: {role} {values[position]} {problem}")


def ids(raw: Raw, remap: bool) -> np.ndarray:
    """The ids as int64, with -1 where a cell is empty. Remapping keeps their order."""
    if raw.ids.dtype.kind in "OSU":
        return _ids_from_text(raw, remap)
    whole_numbers(raw.ids, raw, "id")
    if remap:
        return np.unique(raw.ids, return_inverse=True)[1].astype(np.int64)
    if int(raw.ids.max()) > _INT64_MAX:
        raise TraceError(f"id {raw.ids.max()} does not fit in 64 bits; add --remap")
    return raw.ids.astype(np.int64)


def bag_numbers(labels: np.ndarray, raw: Raw) -> np.ndarray:
    """Each lookup's bag, numbered in order of first appearance."""
    column = _Distinct(labels, raw, "bag")
    keys: list
    if all(NUMBER.fullmatch(text) or _missing(text) for text in column.texts):
        keys = [None if _missing(text) else _decimal(text) for text in column.texts]
    else:
        keys = column.text_keys()
    if None in keys:
        column.refuse(keys.index(None), "is missing; every row needs its bag")
    return pd.factorize(column.ranks(keys))[0]


def _weights_from_text(cells: np.ndarray, raw: Raw) -> np.ndarray:
    column = _Distinct(cells, raw, "weight")
    commas = [code for code, text in enumerate(column.texts) if "," in text]
    if commas and all(_GROUPED.fullmatch(column.texts[code].lstrip("+-")) for code in commas):
        column.refuse(commas[0], "may have a decimal comma or a thousands separator; use a decimal point")
    for code, text in enumerate(column.texts):
        if not NUMBER.fullmatch(text) and not _missing(text):
            column.refuse(code, "is not a plain number")
    return np.array([np.nan if _missing(t) else float(_decimal(t)) for t in column.texts])[column.codes]


def weights(cells: np.ndarray, raw: Raw, needed: np.ndarray) -> np.ndarray:
    """The weights as float32. Those of the `needed` lookups must be finite."""
    if cells.dtype.kind not in "biufOSU":
        raise TraceError(f"the weights are {cells.dtype}, not real numbers")
    with np.errstate(over="ignore"):
        values = (_weights_from_text(cells, raw) if cells.dtype.kind in "OSU" else cells).astype(np.float32)
    if (bad := needed & ~np.isfinite(values)).any():
        raise TraceError(f"{raw.place(int(bad.argmax()))}: the weight is missing or not a finite float32")
    return values
