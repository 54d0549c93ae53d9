"""Widgets whose value lives in the URL, so that a link or the back button restores the view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from dashboard import words

SHOWN_RUN = "shown_run"


def one(
    widget: Callable[..., Any],
    key: str,
    label: str,
    options: Mapping[str, str],
    default: str | None = None,
    **settings: Any,
) -> str:
    """Streamlit's own binding would put the option's label in the URL, and links carry its key."""
    asked = st.query_params.get(key, "")
    value = asked if asked in options else default or next(iter(options))
    st.session_state[key] = value
    widget(
        label,
        list(options),
        format_func=_labels(options).get,
        key=key,
        on_change=_publish,
        args=(key,),
        **settings,
    )
    return value


def several(key: str, label: str, options: Sequence[str]) -> list[str]:
    """A value that this run lacks stays chosen, so that a filter never widens by itself."""
    known = list(dict.fromkeys([*options, *st.query_params.get_all(key), *st.session_state.get(key, [])]))
    return st.multiselect(label, known, placeholder="All", key=key, bind="query-params", on_change=_name_run)


def typed(key: str, label: str) -> str:
    return st.text_input(label, key=key, bind="query-params", on_change=_name_run)


def _labels(options: Mapping[str, str]) -> dict[str, str]:
    """Streamlit tells options apart by their labels."""
    labels: dict[str, str] = {}
    for key, label in options.items():
        label = words.plain(label)
        labels[f"{label} ({len(labels) + 1})" if label in labels else label] = key
    return {key: label for label, key in labels.items()}


def _publish(key: str) -> None:
    _name_run()
    st.query_params[key] = st.session_state[key]


def _name_run() -> None:
    """It keeps a shared link on this run after newer ones arrive."""
    if run := st.session_state[SHOWN_RUN]:
        st.query_params["run"] = run
