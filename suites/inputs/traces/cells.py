"""A column of text, as numbers, missing cells and names. Arrow does the usual cells, Python the rest."""

import unicodedata
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suites.inputs.traces.trace import Raw, TraceError

NUMBER = "[-+\u2212]?([0-9]+([.,][0-9]*)?|[.][0-9]+)(e[-+]?[0-9]{1,3})?"
GROUPED = "[-+]?([1-9][0-9]{0,2}([,'\u2019 ][0-9]{3})+([.][0-9]*)?|[1-9][0-9]{0,2}([.][0-9]{3}){2,})"
NO_VALUE = r"#?n/?a|<na>|nan|null|none|\\n"
ERROR = r"#(div/0|ref|value|num|null|spill|calc)!|#name\?"
PAIR = r"\d+(:[-+\d.e]+){1,2}"
NO_PAIRS = "libsvm's id:value pairs are not read; save the matrix with scipy.sparse.save_npz"


def where(texts: pa.Array, pattern: str, matches: bool = True) -> pa.Array:
    found = pc.match_substring_regex(texts, f"(?is)^({pattern})$")
    return texts.filter(found if matches else pc.invert(found))


def replace(texts: pa.ChunkedArray, distinct: pa.Array, mend: Callable[[str], str | None]) -> pa.ChunkedArray:
    if not len(distinct):
        return texts
    places, mended = pc.index_in(texts, distinct), pa.array(map(mend, distinct.to_pylist()), pa.string())
    return pc.if_else(places.is_null(), texts, mended.take(places))


def _mend_non_ascii(texts: pa.ChunkedArray, mend: Callable[[str], str]) -> pa.ChunkedArray:
    return replace(texts, texts.filter(pc.invert(pc.string_is_ascii(texts))).unique(), mend)


class Texts:
    """`odd` holds the distinct cells that are neither plain integers nor missing; `words`, no numbers."""

    def __init__(self, texts: pa.ChunkedArray, raw: Raw, role: str) -> None:
        odd = pa.array([], pa.string())
        if not pc.all(pc.ascii_is_decimal(texts)).as_py():
            texts = pc.utf8_trim_whitespace(_mend_non_ascii(texts, partial(unicodedata.normalize, "NFKC")))
            odd = where(texts, "-?[0-9]+", False).unique()
        self.texts, self.raw, self._role = texts, raw, role
        self._missing, self.odd = where(odd, f"|{NO_VALUE}"), where(odd, f"|{NO_VALUE}", False)
        self.words = where(self.odd, f"{NUMBER}|{GROUPED}", False)

    def place(self, text: str) -> str:
        return self.raw.place(pc.index(self.texts, text).as_py())

    def refuse(self, text: str, problem: str) -> NoReturn:
        raise TraceError(f"{self.place(text)}: {self._role} {text[:60]!r} {problem}")

    def refuse_any(self, texts: pa.Array, problem: str) -> None:
        if len(texts):
            self.refuse(texts[0].as_py(), problem)

    def present(self) -> pa.ChunkedArray:
        return replace(self.texts, self._missing, lambda _: None)

    def names(self) -> pa.ChunkedArray:
        """Only hex digits are equal in either case. Among other names, `NA` is one more."""
        if not len(where(self.odd, "(0x)?[0-9a-f]+", False)):
            return pc.ascii_lower(self.present())
        self.refuse_any(where(self.words, ERROR), "is a spreadsheet's error, not a number; fix that row")
        lone = len(self.words) == 1 and pc.sum(pc.equal(self.texts, self.words[0])).as_py() == 1
        if lone and len(self.texts.unique()) > 2:  # a total, a unit or a typing error
            self.refuse_any(self.words, "is the only one that is not a number; fix or remove that row")
        return replace(self.texts, where(self._missing, ""), lambda _: None)

    def ranks(self, names: pa.ChunkedArray) -> pa.Array:
        """Each name's place in an order that ignores letter case."""
        coded = names.dictionary_encode().combine_chunks()
        folded = _mend_non_ascii(pc.ascii_lower(coded.dictionary), str.casefold)
        keys = pa.table({"folded": folded, "name": coded.dictionary})
        order = np.asarray(pc.sort_indices(keys, [("folded", "ascending"), ("name", "ascending")]))
        folded = folded.take(order)
        if (twin := pc.index(pc.equal(folded[1:], folded[:-1]), True).as_py()) >= 0:
            one, other = (coded.dictionary[i].as_py()[:20] for i in sorted(order[twin : twin + 2]))
            self.raw.notes.append(f"letter case tells {self._role} {one!r} from {other!r}")
        return pa.array(np.argsort(order)).take(coded.indices)
