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
    asked = st.query_params.get(key, "")
    value = asked if asked in options else default or next(iter(options))
    widget(label, list(options), format_func=_labels(options).get, **_bound(key, value), **settings)
    return value


def several(key: str, label: str, options: Sequence[str]) -> list[str]:
    """A value that this run lacks stays chosen, so that a filter never widens by itself."""
    values = list(dict.fromkeys(st.query_params.get_all(key)))
    st.multiselect(label, list(dict.fromkeys([*options, *values])), placeholder="All", **_bound(key, values))
    return values


def typed(key: str, label: str) -> str:
    value = st.query_params.get(key, "")
    st.text_input(label, **_bound(key, value))
    return value


def _labels(options: Mapping[str, str]) -> dict[str, str]:
    """Streamlit tells options apart by their labels."""
    labels: dict[str, str] = {}
    for key, label in options.items():
        label = words.plain(label)
        labels[f"{label} ({len(labels) + 1})" if label in labels else label] = key
    return {key: label for label, key in labels.items()}


def _bound(key: str, value: Any) -> dict[str, Any]:
    st.session_state[key] = value
    return {"key": key, "on_change": _publish, "args": (key,)}


def _publish(key: str) -> None:
    # Naming the run keeps a shared link on it after newer ones arrive.
    params: dict[str, Any] = {name: st.query_params.get_all(name) for name in st.query_params}
    params |= {"run": st.session_state[SHOWN_RUN], key: st.session_state[key]}
    st.query_params.from_dict({name: value for name, value in params.items() if value})
