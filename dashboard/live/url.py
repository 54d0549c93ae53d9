"""Widgets whose value lives in the URL, so that a link or the back button restores the view.

Streamlit's own binding will not do. It puts an option's label in the URL, where links carry its key, and it
replaces the browser's history entry, so Back would not undo a change.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from dashboard import words
from dashboard.filters import KEYS

Widget = Callable[..., Any]

_ONCE_KNOWN = "once_known"
_LARGEST = 10**15  # a browser's numbers are exact up to here


class Address:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        # Goes into the next URL. It keeps a shared link on this run and page after newer files arrive.
        self.implied: dict[str, str] = {}

    def one(
        self,
        widget: Widget,
        key: str,
        label: str,
        options: Mapping[str, str],
        default: str | None = None,
        **settings: Any,
    ) -> str:
        asked, known = st.query_params.get(key, ""), st.session_state.setdefault(_ONCE_KNOWN, set())
        value = asked if asked in options else default or next(iter(options))
        if asked == value:
            known.add((key, asked))
        elif (key, asked) in known:  # the reader has since changed something that it depends on
            self.implied[key] = ""
        elif asked:
            self._warn(f"The link's {key}={asked} is unknown here, so this shows {options[value]}.")
        shown = _labels(options).get
        self._show(widget, key, label, value, options=list(options), format_func=shown, **settings)
        return value

    def several(self, widget: Widget, key: str, label: str, options: Sequence[str]) -> list[str]:
        """A value that this run lacks stays chosen, so that a filter never widens by itself."""
        chosen = list(dict.fromkeys(filter(None, st.query_params.get_all(key))))
        if unknown := [value for value in chosen if value not in options]:
            self._warn(
                f"The filter {key}={', '.join(unknown)} is unknown in this run, so it matches nothing."
            )
        self._show(widget, key, label, chosen, options=[*options, *unknown], placeholder="All")
        return chosen

    def typed(self, widget: Widget, key: str, label: str) -> str:
        value = st.query_params.get(key, "")
        self._show(widget, key, label, value)
        return value

    def number(self, widget: Widget, key: str, label: str, default: int, **settings: Any) -> int:
        asked = st.query_params.get(key) or str(default)
        valid = asked.isdecimal() and len(asked) < len(str(_LARGEST)) and int(asked) > 0
        if not valid:
            self._warn(
                f"The link's {key}={words.shorten(asked, 40)} is not a whole number from 1 to "
                f"{_LARGEST - 1:,}, so this shows {default:,}."
            )
        value = int(asked) if valid else default
        self._show(widget, key, label, value, min_value=1, max_value=_LARGEST - 1, step=1, **settings)
        return value

    def link(self, changes: Mapping[str, str]) -> str:
        """To this view with `changes`. Another page keeps only the run and the filters."""
        kept = self._parameters({})
        if "page" in changes:
            kept = {key: value for key, value in kept.items() if key in ("run", *KEYS)}
        return "?" + urlencode(_without_blanks({**kept, **changes}), doseq=True)

    def _show(self, widget: Widget, key: str, label: str, value: Any, **settings: Any) -> None:
        st.session_state[key] = value
        widget(label, key=key, on_change=self._publish, args=(key,), **settings)

    def _publish(self, key: str) -> None:
        """In one write, since each adds an entry to the browser's history."""
        st.query_params.from_dict(self._parameters({key: st.session_state[key]}))
        self.implied = {}  # or a second change in the same rerun would undo the first

    def _parameters(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        current = {key: st.query_params.get_all(key) for key in st.query_params}
        return _without_blanks({**current, **self.implied, **changes})


def _without_blanks(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if value}


def _labels(options: Mapping[str, str]) -> dict[str, str]:
    """Streamlit tells options apart by their labels."""
    labels: dict[str, str] = {}
    for key, label in options.items():
        label = words.plain(label)
        labels[f"{label} ({len(labels) + 1})" if label in labels else label] = key
    return {key: label for label, key in labels.items()}
