"""Widgets whose value lives in the URL, so that a link or the back button restores the view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from dashboard import words

_ONCE_KNOWN = "once_known"


class Address:
    def __init__(self, warn: Callable[[str], None], run: str) -> None:
        self._warn, self._run = warn, run

    def one(
        self,
        widget: Callable[..., Any],
        key: str,
        label: str,
        options: Mapping[str, str],
        default: str | None = None,
        **settings: Any,
    ) -> str:
        """Streamlit's own binding would put the option's label in the URL, and links carry its key."""
        asked, known = st.query_params.get(key, ""), st.session_state.setdefault(_ONCE_KNOWN, set())
        value = asked if asked in options else default or next(iter(options))
        if asked == value:
            known.add((key, asked))
        elif (key, asked) in known:  # the reader has since changed something that it depends on
            del st.query_params[key]
        elif asked:
            self._warn(f"The link's {key}={asked} is unknown here, so this shows {options[value]}.")
        st.session_state[key] = value
        shown = _labels(options).get
        widget(
            label, list(options), format_func=shown, key=key, on_change=self._publish, args=(key,), **settings
        )
        return value

    def several(self, widget: Callable[..., Any], key: str, label: str, options: Sequence[str]) -> list[str]:
        """A value that this run lacks stays chosen, so that a filter never widens by itself."""
        offered = list(
            dict.fromkeys([*options, *st.query_params.get_all(key), *st.session_state.get(key, [])])
        )
        chosen = widget(
            label, offered, placeholder="All", key=key, bind="query-params", on_change=self._name_run
        )
        if unknown := [value for value in chosen if value not in options]:
            self._warn(
                f"The filter {key}={', '.join(unknown)} is unknown in this run, so it matches nothing."
            )
        return chosen

    def typed(self, widget: Callable[..., Any], key: str, label: str) -> str:
        return widget(label, key=key, bind="query-params", on_change=self._name_run)

    def _publish(self, key: str) -> None:
        self._name_run()
        st.query_params[key] = st.session_state[key]

    def _name_run(self) -> None:
        """It keeps a shared link on this run after newer ones arrive."""
        if self._run:
            st.query_params["run"] = self._run


def _labels(options: Mapping[str, str]) -> dict[str, str]:
    """Streamlit tells options apart by their labels."""
    labels: dict[str, str] = {}
    for key, label in options.items():
        label = words.plain(label)
        labels[f"{label} ({len(labels) + 1})" if label in labels else label] = key
    return {key: label for label, key in labels.items()}
