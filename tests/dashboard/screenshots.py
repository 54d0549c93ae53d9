"""Shoot every page of the dashboard, light and dark."""

import argparse
from pathlib import Path

from dashboard.canvas import file_name
from dashboard.views import PAGES
from tests.dashboard.browser import browsing, new_page, serving, settle

_MAIN = '[data-testid="stMainBlockContainer"]'


def finish(page):
    """Also wait for the widgets, whose code loads after the text and the figures."""
    settle(page)
    page.wait_for_function("() => !document.querySelector('[data-testid*=Skeleton]')")


def shoot(page, out, name):
    """The same view in both themes, as tall as its content."""
    page.set_viewport_size({"width": 1440, "height": 900})
    height = page.locator(_MAIN).evaluate("main => main.scrollHeight")
    page.set_viewport_size({"width": 1440, "height": max(height, 900)})
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.wait_for_timeout(400)  # the grid paints on a canvas, which gives no signal
        page.screenshot(path=out / file_name(f"{name} {theme}", "png"))


def main():
    parser = argparse.ArgumentParser(prog="scripts/screenshots", description=__doc__)
    parser.add_argument("results", metavar="RESULTS_DIR", type=Path)
    parser.add_argument("out", metavar="OUT_DIR", type=Path)
    parser.add_argument("--page", action="append", choices=list(PAGES), help="only this page; repeatable")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with serving(args.results) as (url, _), browsing() as browser:
        page = new_page(browser)
        for name in args.page or PAGES:
            page.goto(f"{url}?page={name}")
            finish(page)
            if name == "overview":  # the first screen, for the README
                page.emulate_media(color_scheme="light")
                page.screenshot(path=args.out / "dashboard.png")
            tabs = page.locator(f'{_MAIN} [role="radiogroup"] label')
            for label in tabs.all_inner_texts() or [""]:
                if label:
                    tabs.get_by_text(label, exact=True).click()
                    page.wait_for_timeout(300)
                    finish(page)
                shoot(page, args.out, f"{name} {label}")
    print(args.out)


if __name__ == "__main__":
    main()
