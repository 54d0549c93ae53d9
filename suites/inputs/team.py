"""A team's own workloads: the shapes, traces, ops and options that a TOML file names."""

import difflib
import tomllib
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from suites.inputs import custom, traces
from suites.inputs.workloads import printable
from suites.model.cases import DTYPE_BYTES, INDEX_DTYPES, PHASES, Case
from suites.model.config import SHAPE_FLAGS, TRACE_FLAGS, Notify, Selection
from suites.model.errors import UsageError

MAX_BYTES = 2**20
Check = tuple[Callable[[Any], bool], str]  # whether a value will do, and what would


def _one_of(*names: str) -> Check:
    return lambda value: value in names, f"one of {', '.join(names)}"


def _number(least: float, whole: bool = False) -> Check:
    kinds, noun = ((int,), "a whole number") if whole else ((int, float), "a number")
    return lambda value: type(value) in kinds and least <= value < 2**63, f"{noun} from {least}"


_SWITCH: Check = (lambda value: type(value) is bool, "true or false")
_TEXT: Check = (lambda value: type(value) is str and bool(value), "text in quotes")
_COLUMN: Check = (lambda value: type(value) in (str, int), "a name in quotes, or a number")
_SPARSE = {"sparse": _SWITCH}
_OF_ROWS = {
    "padding_idx": _number(0, whole=True),
    "scale_grad_by_freq": _SWITCH,
    "max_norm": _number(0),
    **_SPARSE,
}
_OPTIONS: dict[str, dict[str, Check]] = {
    "embedding": _OF_ROWS,
    "embedding_bag": {"mode": _one_of("sum", "mean", "max"), "per_sample_weights": _SWITCH, **_OF_ROWS},
    "gather": {"layout": _one_of("rows", "dim0", "dim1", "top-k", "column"), **_SPARSE},
    **{op: {} for op in ("index_select", "index_add", "scatter_add")},
    "training_step": {"optimizer": _one_of("sgd", "adagrad", "adam", "rowwise_adagrad")},
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "embedding": {},
    "embedding_bag": {"mode": "sum"},
    "training_step": {"op": "embedding_bag", "optimizer": "sgd"},
}
_LISTS: dict[str, Check] = {  # each takes one value or several
    "ops": _one_of(*_OPTIONS),
    "phases": _one_of(*PHASES),
    "dtypes": _one_of(*DTYPE_BYTES),
    "index_dtypes": _one_of(*INDEX_DTYPES),
    **dict.fromkeys(SHAPE_FLAGS, _number(1, whole=True)),
    "zipf": _number(0),
}
_SINGLE: dict[str, Check] = {
    **dict.fromkeys(TRACE_FLAGS, _COLUMN),
    **dict.fromkeys(("name", "trace", "list_separator"), _TEXT),
    "remap": _SWITCH,
    "data_from": _number(1, whole=True),
    "trace_dtype": _one_of(*traces.DTYPES),
    "options": (lambda value: isinstance(value, dict), 'a table, such as { mode = "mean" }'),
}


def read(file: str, say: Notify) -> list[Case]:
    path = Path(file).expanduser()
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UsageError("expected a file of at most 1 MiB" if path.exists() else "no such file")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(document, ["workload"])
        entries = document.get("workload")
        if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
            raise UsageError("expected one or more [[workload]] tables, in double brackets")
    except UnicodeDecodeError:
        raise UsageError(f"{path}: TOML must be saved as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError, UsageError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    listed: dict[str, Case] = {}
    for number, entry in enumerate(entries, 1):
        try:
            for case in cases(entry, path.parent, say):
                if listed.setdefault(case.id, case) is not case:
                    raise UsageError(f"name: an earlier workload also makes {case.id}; give this one another")
        except UsageError as error:
            named = f" ({entry['name']!r})" if "name" in entry else ""
            raise UsageError(f"{path}: workload {number}{named}: {error}") from error
    return list(listed.values())


def cases(entry: Mapping[str, Any], folder: Path, say: Notify) -> list[Case]:
    """One [[workload]] table's cases. Its trace is found from `folder`."""
    _check_keys(entry, [*_SINGLE, *_LISTS])
    lists = {key: _listed(key, entry[key]) for key in _LISTS if key in entry}
    for key in entry.keys() & _SINGLE:
        _check(key, entry[key], _SINGLE[key])
    if "ops" not in lists:
        raise UsageError(f"ops is missing; give {_LISTS['ops'][1]}")
    given = {key: entry[key] for key in entry.keys() & TRACE_FLAGS}
    given |= {key: str(value) for key, value in given.items() if _SINGLE[key] is _COLUMN}
    given |= {"trace": str(folder / Path(given["trace"]).expanduser())} if "trace" in given else {}
    given |= {key: lists[key] for key in lists.keys() & SHAPE_FLAGS}
    loads = custom.workloads(Selection(**given), say) or custom.workloads(Selection(rows=custom.ROWS), say)
    if stem := unicodedata.normalize("NFC", entry.get("name", "")):  # so that a case has one id everywhere
        loads = [
            replace(load, name=f"{printable(stem)}-{load.name.removeprefix('custom-')}") for load in loads
        ]
    options = entry.get("options", {})
    _check_keys(options, {key for op in lists["ops"] for key in _OPTIONS[op]}, "options.")
    found = []
    for op in lists["ops"]:
        own = {
            key: _check(f"options.{key}", options[key], _OPTIONS[op][key])
            for key in options.keys() & _OPTIONS[op]
        }
        phases = ["step"] if op == "training_step" else lists.get("phases", ["forward", "backward"])
        axes = loads, phases, lists.get("dtypes", ["float32"]), lists.get("index_dtypes", ["int64"])
        for load, phase, dtype, index_dtype in product(*axes):
            found.append(_checked(Case(op, load, phase, dtype, index_dtype, _options(op, own, phase))))
    return found


def _options(op: str, given: dict[str, Any], phase: str) -> dict[str, Any]:
    options = _DEFAULTS.get(op, {"layout": "rows"}) | {k: v for k, v in given.items() if v is not False}
    if "max_norm" in options:
        options["max_norm"] = float(options["max_norm"])
    if options.pop("sparse", False) and phase == "backward":
        options["sparse"] = "coalesced"
    return options


def _checked(case: Case) -> Case:
    """Refuses what stock would, before anything runs."""
    options, load = case.options, case.workload
    if int(options.get("padding_idx", 0)) >= load.rows:
        raise UsageError(f"options.padding_idx: {options['padding_idx']} is outside {load.rows:,} rows")
    if "per_sample_weights" in options and options["mode"] != "sum":
        raise UsageError('options.per_sample_weights needs mode = "sum"')
    if options.get("mode") == "max" and (clash := options.keys() & {"sparse", "scale_grad_by_freq"}):
        raise UsageError(f'options.{min(clash)} cannot go with mode = "max"')
    if load.tables and case.suite != "training_step":
        raise UsageError(f'table = "all" is for training_step, and {case.suite} takes one table')
    if load.trace and options.get("layout", "rows") != "rows":
        raise UsageError('options.layout: a trace names rows, so it needs "rows"')
    if case.index_dtype == "int32" and max(load.rows, load.lookups) >= 2**31:
        raise UsageError("index_dtypes: int32 cannot hold these rows and lookups")
    if case.phase not in ("forward", "backward") and case.suite in (
        "index_select",
        "index_add",
        "scatter_add",
    ):
        raise UsageError(f"phases: {case.suite} has only forward and backward")
    if case.suite == "training_step" and case.dtype == "float16":
        raise UsageError("dtypes: training_step has no float16")
    return case


def _listed(key: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not values:
        raise UsageError(f"{key}: expected {_LISTS[key][1]}, not an empty list")
    return list(dict.fromkeys(_check(key, value, _LISTS[key]) for value in values))


def _check(key: str, value: Any, check: Check) -> Any:
    if not check[0](value):
        raise UsageError(f"{key}: expected {check[1]}, not {value!r}")
    return value


def _check_keys(given: Mapping[str, Any], known: Collection[str], within: str = "") -> None:
    for key in (key for key in given if key not in known):
        close = difflib.get_close_matches(key.lower().replace("-", "_"), known, 1)
        hint = (
            f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(sorted(known)) or 'none'}"
        )
        raise UsageError(f"unknown key {within + key!r}; {hint}")
