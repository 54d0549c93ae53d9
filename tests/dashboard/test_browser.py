import os

import pandas as pd
import psutil
import pytest

from tests.dashboard.browser import browsing, chromium, new_page, serving, settle

pytest.importorskip("streamlit")


def listening_on(server):
    return {
        c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == psutil.CONN_LISTEN
    }


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).first.click()
    return started.value.path()


@pytest.mark.skipif(not chromium() and not os.environ.get("CI"), reason="chromium is not on PATH")
def test_filter_open_a_case_and_download(results):
    requested = []
    with serving(results) as (url, server), browsing() as browser:
        page = new_page(browser)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        settle(page)
        assert listening_on(server) == {"127.0.0.1"}

        page.get_by_role("combobox", name="Op or study").click()
        page.get_by_role("option", name="gather").click()
        page.keyboard.press("Escape")
        page.get_by_text("torch is the fastest in 1 of 1 race").wait_for()
        page.wait_for_url(lambda address: "suite=gather" in address and "run=new" in address)
        page.get_by_text("Memory", exact=True).click()
        page.wait_for_url(lambda address: "page=memory" in address and "suite=gather" in address)
        page.go_back()
        page.get_by_text("torch is the fastest in 1 of 1 race").wait_for()
        page.reload()
        page.get_by_text("torch is the fastest in 1 of 1 race").wait_for()
        settle(page)
        assert set(pd.read_csv(download(page, "Download CSV"))["suite"]) == {"gather"}

        case = "gather/small/forward/float32/int64"
        page.get_by_role("link", name=case).first.click()
        page.get_by_text(f"python -m suites.run -k {case}").wait_for()
        settle(page)
        assert page.get_by_alt_text("Samples").evaluate("image => image.naturalWidth") > 0
        assert download(page, "Download PNG").read_bytes().startswith(b"\x89PNG")
        assert b"time per call" in download(page, "Download SVG").read_bytes()
    assert requested and all(address.startswith((url, "data:", "blob:")) for address in requested)


def test_streamlit_run_also_listens_on_loopback_only(results):
    with serving(results, plain_streamlit=True) as (_, server):
        assert listening_on(server) == {"127.0.0.1"}


def test_another_origin_is_refused_without_asking_outside(monkeypatch):
    from streamlit import net_util
    from streamlit.web.server.server_util import is_url_from_allowed_origins

    from dashboard.offline import stay_offline

    for name in ("get_external_ip", "get_internal_ip"):
        monkeypatch.setattr(net_util, name, lambda: pytest.fail("looked the address up"))
    stay_offline()
    assert not is_url_from_allowed_origins("http://elsewhere.invalid")
