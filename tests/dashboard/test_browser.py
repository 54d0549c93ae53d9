import itertools
import json
import os
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import psutil
import pytest

from dashboard.figures.render import render
from dashboard.views import PAGES
from dashboard.words import seconds
from tests.cuda import jobs
from tests.cuda.standin import NAME
from tests.dashboard.browser import SCREEN, TIMEOUT_S, browsing, chromium, new_page, serving, settle
from tests.dashboard.helpers import assert_ends_in, ops, row, write
from tests.dashboard.recorder import look, view_of
from tests.dashboard.screenshots import finish
from tests.dashboard.test_own_shape import OPS

pytest.importorskip("streamlit")
needs_chromium = pytest.mark.skipif(
    not chromium() and not os.environ.get("CI"), reason="chromium is not on PATH"
)
MAIN = '[data-testid="stMain"]'


def listening_on(server):
    return {
        c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == psutil.CONN_LISTEN
    }


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label).first.click()
    return started.value


@needs_chromium
def test_filter_open_a_case_and_download(results):
    requested = []
    with serving(results) as (url, server), browsing() as browser:
        page = new_page(browser)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        settle(page)
        assert listening_on(server) == {"127.0.0.1"}

        # Until the filter applies, embedding's answer is there too.
        answer = "Of 1 case, each against"
        main = page.get_by_test_id("stMainBlockContainer")
        gathers_alone = main.filter(has_text=answer, has_not_text="my-kernel out of embedding")
        page.get_by_role("combobox", name="Op or study").click()
        page.get_by_role("option", name="gather").click()
        page.keyboard.press("Escape")
        gathers_alone.wait_for()
        page.wait_for_url(lambda address: "suite=gather" in address and "run=new" in address)
        page.get_by_text("Memory", exact=True).click()
        page.wait_for_url(lambda address: "page=memory" in address and "suite=gather" in address)
        page.go_back()
        gathers_alone.wait_for()
        page.reload()
        gathers_alone.wait_for()
        settle(page)
        assert set(pd.read_csv(download(page, "Download CSV").path())["suite"]) == {"gather"}
        picture = download(page, "Download SVG")
        assert picture.suggested_filename == "speed-over-stock_new_gather.svg"
        assert all(
            part in picture.path().read_text("utf-8") for part in ("Speed over stock", "new.", ": gather")
        )

        case = "gather/small/forward/float32/int64"
        page.get_by_role("link", name=case).first.click()
        page.get_by_text(f"python -m suites.run -k {case}").wait_for()
        settle(page)
        assert page.get_by_alt_text("Samples").evaluate("image => image.naturalWidth") > 0
        assert download(page, "Download PNG").path().read_bytes().startswith(b"\x89PNG")
        assert b"time per call" in download(page, "Download SVG").path().read_bytes()
    assert requested and all(address.startswith((url, "data:", "blob:")) for address in requested)


def parameters(page):
    return parse_qs(urlsplit(page.url).query)


def arrive(page, kept, /, **expected):
    """Wait for exactly this URL, and for the page that it names, whose filters keep `kept` rows."""
    page.wait_for_url(lambda _: parameters(page) == {key: [value] for key, value in expected.items()})
    title = PAGES[expected.get("page", "overview")][0]
    page.get_by_role("heading", name=title, exact=True).wait_for()
    count = page.get_by_text(f"The filters keep {kept or ''}")
    count.wait_for(state="visible" if kept else "detached")
    settle(page)


@needs_chromium
def test_links_keep_the_filters_and_back_undoes_one_step(results):
    from playwright.sync_api import expect

    rows = pd.read_parquet(results / "new.parquet")
    ours = rows[rows["impl"] == "embedlab"]
    with serving(results) as (url, _), browsing() as browser:
        page, trail = new_page(browser), []

        def step(kept, **expected):
            arrive(page, kept, **expected)
            trail.append((kept, expected))

        page.goto(url)
        step(None)
        page.get_by_role("combobox", name="Implementation").click()
        page.get_by_role("option", name="embedlab", exact=True).click()
        page.keyboard.press("Escape")
        view = {"run": "new", "impl": "embedlab"}
        step(len(ours), page="overview", **view)
        search = page.get_by_label("Case id contains")
        search.fill("/small/")
        search.press("Enter")
        view, kept = view | {"k": "/small/"}, ours["case"].str.contains("/small/").sum()
        step(kept, page="overview", **view)
        page.get_by_test_id("stSidebar").get_by_text("Who wins where").click()
        step(kept, page="races", **view)
        page.get_by_role("link", name="gather forward").click()
        step(kept, page="time", race="gather forward", **view)
        # This hides the race on show, which must not cost a second step.
        search.fill("more")
        search.press("Enter")
        arrive(page, 1, page="time", race="gather forward", **view | {"k": "more"})
        assert "unknown" not in page.inner_text(MAIN)
        for kept, expected in reversed(trail):
            page.go_back()
            arrive(page, kept, **expected)
            expect(search).to_have_value(expected.get("k", ""), timeout=1000 * TIMEOUT_S)

        page.go_forward()
        write(results, "newer", ops(ours_ms=2), day=3)
        page.reload()
        page.locator(".el-warning", has_text="a newer run").get_by_role("link").click()
        arrive(page, 4, page="overview", run="newer", impl="embedlab")
        assert "a newer run" not in page.inner_text(MAIN)

        page.goto(f"{url}?page=time&time=Scaling")
        settle(page)
        picture, table = download(page, "Download PNG"), download(page, "Download CSV")
        assert picture.suggested_filename == "scaling-with-lookups-embedding-backward-float32_newer.png"
        shown = render(next(iter(look(view_of(results), "time", time="Scaling").drawings.values())), "png")
        assert_ends_in(picture.path().read_bytes(), shown)
        assert list(pd.read_csv(table.path()))[:4] == ["case", "impl", "status", "time_median_s"]


@needs_chromium
def test_the_first_screen_holds_the_picture_and_each_ops_code(tmp_path):
    """With every op, two of them won by a second implementation, under a caution."""
    rows = []
    for op, phase in itertools.product(OPS, ("forward", "backward", "step")):
        times = {"torch": 3, "embedlab": 1} | ({"embedlab-enable": 0.5} if op.endswith("_add") else {})
        role = {"suite": op, "suite_kind": "op", "phase": phase, "usage": f"embedlab.{op}(...)"}
        rows += [row(impl, ms, **role, origin="stock" if ms == 3 else "ours") for impl, ms in times.items()]
    rows[0]["contended_samples"] = len(rows[0]["samples_s"])
    write(tmp_path, "run", [entry | {"sparse_gradient": False} for entry in rows])
    with serving(tmp_path) as (url, _), browsing() as browser:
        page = new_page(browser)
        page.goto(url)
        finish(page)
        codes = page.locator(".el-code").all()
        assert len(codes) == len(OPS) and page.locator(".el-warning").count() == 1
        for box in (part.bounding_box() for part in (page.locator(".el-figure").first, *codes)):
            assert box["y"] + box["height"] <= SCREEN["height"]


@needs_chromium
def test_a_profiled_run_on_a_stand_in_gpu(tmp_path):
    flags = [
        "--suite=embedding",
        "-k",
        "n200/backward/float32/int64",
        "--impl=torch,torch-index-add",
        "--profile",
    ]
    rows, _ = jobs.run(tmp_path, *jobs.TINY, *flags)
    with serving(tmp_path / "results") as (url, _), browsing() as browser:
        page = new_page(browser, "dark")
        page.goto(url)
        settle(page)
        box = page.locator(".el-figure").first.bounding_box()
        assert NAME in page.inner_text(MAIN) and box["y"] + box["height"] < SCREEN["height"]
        for name in [*(name for name in PAGES if name not in ("overview", "case")), "case"]:
            title = PAGES[name][0]
            page.locator(MAIN).evaluate("main => main.scrollTo(0, main.scrollHeight)")
            page.get_by_test_id("stSidebar").get_by_text(title, exact=True).click()
            page.wait_for_url(f"**page={name}**")
            page.get_by_role("heading", name=title, exact=True).wait_for()
            settle(page)
            page.wait_for_function("main => document.querySelector(main).scrollTop === 0", arg=MAIN)
            assert not page.get_by_test_id("stException").count()

        clocks = page.locator(".el-table").first
        for each in rows.itertuples():
            line = clocks.locator("tr", has=page.get_by_text(each.impl, exact=True)).inner_text()
            assert seconds(each.time_median_s) in line and seconds(each.wall_median_s) in line
        for figure in ("Profile,", "Memory timeline,"):
            assert page.get_by_alt_text(figure).evaluate("image => image.naturalWidth") > 0
        assert json.loads(download(page, "Download for Perfetto").path().read_bytes())["traceEvents"]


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
