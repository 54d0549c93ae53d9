"""Shoot every page of the dashboard, light and dark."""

import argparse
from pathlib import Path
from urllib.parse import urlencode

from dashboard.canvas import slug
from dashboard.views import PAGES
from tests.dashboard.browser import SCREEN, browsing, new_page, serving, settle

_MAIN = '[data-testid="stMainBlockContainer"]'


def finish(page):
    """Also wait for the widgets, whose code loads after the text and the figures."""
    settle(page)
    page.wait_for_function("() => !document.querySelector('[data-testid*=Skeleton]')")


def shoot(page, path):
    """As tall as the content."""
    height = page.locator(_MAIN).evaluate("main => main.scrollHeight")
    page.set_viewport_size(SCREEN | {"height": max(height, SCREEN["height"])})
    page.wait_for_timeout(400)  # the grid paints on a canvas, which gives no signal
    page.screenshot(path=path)
    page.set_viewport_size(SCREEN)


def shoot_tabs(page, out, name, theme):
    tabs = page.locator(f'{_MAIN} [role="radiogroup"] label')
    for label in tabs.all_inner_texts() or [""]:
        if label:
            tabs.get_by_text(label, exact=True).click()
            page.wait_for_timeout(300)
            finish(page)
        shoot(page, out / f"{slug(f'{name} {label} {theme}')}.png")


def main():
    parser = argparse.ArgumentParser(prog="scripts/screenshots", description=__doc__)
    parser.add_argument("results", metavar="RESULTS_DIR", type=Path)
    parser.add_argument("out", metavar="OUT_DIR", type=Path)
    parser.add_argument("--page", action="append", choices=list(PAGES), help="only this page; repeatable")
    parser.add_argument("--run", default="", help="such as reference/NAME (default: the first)")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with serving(args.results) as (url, _), browsing() as browser:
        for theme in ("light", "dark"):
            page = new_page(browser, theme)
            for name in args.page or PAGES:
                page.goto(f"{url}?{urlencode({'page': name, 'run': args.run})}")
                finish(page)
                if (name, theme) == ("overview", "light"):  # the first screen, for the README
                    page.screenshot(path=args.out / "dashboard.png")
                shoot_tabs(page, args.out, name, theme)
    print(args.out)


if __name__ == "__main__":
    main()
