"""The one outside request of Streamlit's that no setting turns off."""

from streamlit import net_util


def stay_offline() -> None:
    """Streamlit asks a web service for this machine's address when a page of another origin connects."""
    for name in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, name, lambda: None)
