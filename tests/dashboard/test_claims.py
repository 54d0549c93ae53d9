"""What the pages say of one run is true of its rows, whatever the filters."""

import random
from collections import Counter
from statistics import geometric_mean

import pytest

from dashboard.filters import Filters
from dashboard.views import PAGES
from suites.cli import summary
from suites.results import list_files, read
from tests.dashboard.generated import ATOMIC, PLUGIN, beats, time_of
from tests.dashboard.helpers import row, write
from tests.dashboard.recorder import look, names, numbers, ratios, view_of

SHOWN = 0.05  # a ratio below 1 has two digits


def score(duels):
    outcomes = Counter(outcome for _, outcome in duels.values())
    return [len(duels), outcomes[1], outcomes[-1]]


def losses_listed(page, impl):
    return [
        line
        for line in page.lines
        if line[0].kind == "case" and (line[1].kind, line[1].text) == ("impl", impl)
    ]


def test_the_overview_counts_and_lists_every_loss(generated):
    page, duels = look(generated.view, "overview"), generated.duels("embedlab")
    assert numbers(page.answers[-1])[:3] == score(duels)
    lost = {case for case, (_, outcome) in duels.items() if outcome < 0}
    assert {line[0].text for line in losses_listed(page, "embedlab")} == lost


def test_the_worst_loss_is_the_first_in_the_table(generated):
    page = look(generated.view, "overview")
    lost = sorted(lead for lead, outcome in generated.duels("embedlab").values() if outcome < 0)
    listed = [ratios(line[-1].text)[0] for line in losses_listed(page, "embedlab")]
    assert listed == pytest.approx(lost, SHOWN)
    assert ratios(page.answers[-1]) == listed[:1]


def test_a_tie_is_never_the_worst_loss(tmp_path):
    tie = [row("torch", 1), row("embedlab", 2, time_low_s=5e-4)]
    write(tmp_path, "run", [*tie, row("torch", 1, workload="b"), row("embedlab", 1.25, workload="b")])
    assert ratios(look(view_of(tmp_path), "overview").answers[0]) == [0.8]


def test_the_terminal_counts_the_same_losses(generated, capsys):
    (path,) = list_files(generated.folder)
    summary.show(read(path), path, "embedlab dashboard")
    cases, _, lost = numbers(look(view_of(generated.folder), "overview").answers[-1])[:3]
    assert any(numbers(line) == [lost, cases] for line in capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("impl", [PLUGIN, "fbgemm", ATOMIC])
def test_one_implementation_alone_still_faces_the_others(generated, impl):
    alone = generated.only(impl)
    (answer,), duels = look(alone, "overview").answers, generated.duels(impl)
    assert names(answer, impl) and numbers(answer)[:3] == score(duels)
    assert ratios(answer)[0] == pytest.approx(geometric_mean(lead for lead, _ in duels.values()), SHOWN)
    for page in ("races", "time", "case"):
        assert look(alone, page).answers == look(generated.view, page).answers


def test_a_plugin_leads_its_own_run(generated):
    page = look(generated.view, "overview")
    assert names(page.answers[0], PLUGIN) and page.order[0] == "figure"
    assert PLUGIN in {lane.impl for lane in next(iter(page.figures.values()))[0]}


def test_a_failure_that_the_filters_hide_still_rules_out(generated):
    (failed,) = (entry for entry in generated.whole if entry["status"] != "ok")
    other = "bfloat16" if failed["dtype"] == "float32" else "float32"
    view = view_of(generated.folder, Filters({"suite": [failed["suite"]], "dtype": [other]}))
    assert view.rows["ok"].all()
    pages = {name: look(view, name) for name in PAGES if name != "model"}
    for page in pages.values():
        assert any(names(text, PLUGIN) and failed["case"] in text for text in page.sentences("warning"))
    by_shape = look(view, "races", races="By shape")
    for page in (pages["races"], by_shape):
        assert PLUGIN not in {cell.text for line in page.lines for cell in line}
    assert not any(names(cell.text, PLUGIN) for line in pages["overview"].tables[0] for cell in line)
    assert not any(pages[name].answers[0].startswith(PLUGIN) for name in ("time", "memory", "case"))


def test_the_warning_on_several_failures_leads_to_each(tmp_path):
    failed = [row("mine", workload=name, status="crashed", reason="planted") for name in "abc"]
    write(tmp_path, "run", [row("torch", workload="a"), *failed])
    (link,) = (c for c in look(view_of(tmp_path, Filters(text="/a/")), "time").cells if "impl" in c.goto)
    filters = Filters({name: [link.goto[name]] for name in ("suite", "impl")}, link.goto["k"])
    listed = look(view_of(tmp_path, filters), link.goto["page"]).tables[-1]
    assert [line[2].text for line in listed] == [entry["case"] for entry in failed]


def test_both_pages_give_determinism_the_same_price(generated):
    races = look(generated.view, "races")
    (cost,) = look(generated.view, "determinism", determinism="What it costs").answers
    assert cost in races.answers[0]
    prices = [
        generated.mean_time(race.text, steady.text) / generated.mean_time(race.text, fastest.text)
        for race, _, fastest, steady, _ in races.tables[0]
        if fastest.text == ATOMIC
    ]
    assert ATOMIC not in {line[3].text for line in races.tables[0]}
    assert ratios(cost) == pytest.approx(sorted(prices)[-1:], 0.01)
    assert numbers(cost)[0] == (len(prices) or len(races.tables[0]))


def test_a_mean_says_when_it_includes_max_bags(generated):
    page = look(generated.view, "overview")
    (advised,) = (line for line in page.tables[0] if line[0].text == "embedding_bag")
    special = any(entries["torch"].get("mode") == "max" for entries in generated.cases.values())
    assert names(advised[2].text, "max") == (special and bool(ratios(advised[2].text)))


def test_the_map_marks_each_case_with_its_fastest(generated):
    page = look(generated.view, "races", races="By shape")
    cases = {case: own for case, own in generated.cases.items() if case.startswith("embedding/")}
    cases = {case: own for case, own in cases.items() if page.chosen["race"].endswith(own["torch"]["phase"])}
    winners = {line[0].text: cases[line[0].text][line[1].text] for line in page.tables[-1]}
    assert winners.keys() == cases.keys()
    for case, winner in winners.items():
        best = min(filter(generated.can_win, cases[case].values()), key=time_of)
        assert generated.can_win(winner) and not beats(best, winner)
    marks = next(iter(page.figures.values()))[0].points[["impl", "x", "y"]].itertuples(index=False, name=None)
    assert sorted(marks) == sorted((e["impl"], e["lookups"], e["dim"]) for e in winners.values())
    counts, close = sorted(Counter(e["impl"] for e in winners.values()).values())[::-1], 0
    for entries in cases.values():
        first, *rest = sorted(filter(generated.can_win, entries.values()), key=time_of)
        close += not all(beats(first, other) for other in rest)
    assert numbers(page.answers[0])[1:] == counts + [close] * bool(close)


def test_a_survey_opens_on_the_map(tmp_path):
    write(tmp_path, "run", [row("torch"), row("embedlab")], preset="survey")
    assert look(view_of(tmp_path), "races").chosen["races"] == "By shape"


@pytest.mark.parametrize("impl", ["torch", ATOMIC, "my-kernel", "fbgemm", "torch-sparse"])
def test_every_view_answers_for_any_one_implementation(results, impl):
    """Among them one that never repeats its bits, one that is ruled out and one that only crashed."""
    view = view_of(results, Filters({"impl": [impl]}))
    for name in PAGES:
        page = look(view, name, every_tab=True)
        assert page.answers and not any(names(text, "nan") or "n/a" in text for text in page.sentences())


def test_every_case_that_a_page_names_is_a_link(generated):
    cases = {entry["case"] for entry in generated.whole}
    for name in PAGES:
        named = [cell for cell in look(generated.view, name).cells if cell.kind != "code"]
        assert all(cell.kind == "case" for cell in named if any(case in cell.text for case in cases))


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_is_named_and_does_not_squeeze_the_other_marks(tmp_path, seed):
    chance, rows = random.Random(seed), []
    factors = [chance.uniform(1.2, 2) for _ in range(6)] + [chance.uniform(350, 5000)]
    for n, factor in enumerate(factors):
        rows.append(row("torch", 3, workload=f"w{n}", peak_bytes=10**4))
        rows.append(row("embedlab", 1, workload=f"w{n}", peak_bytes=int(factor * 10**4)))
    write(tmp_path, "run", rows)
    page = look(view_of(tmp_path), "memory", memory="Time against memory")
    (plots,) = page.figures.values()
    assert all(plot.x.log and plot.y.log for plot in plots) and plots[-1].points["x"].max() < 50
    assert [line[0].text for line in page.lines] == [rows[-1]["case"]]
    said = ratios(page.sentences("note")[-1])
    assert [said[0], said[-1]] == pytest.approx([geometric_mean(factors), geometric_mean(factors[:-1])], 0.01)


@pytest.mark.parametrize("impl", ["torch", "embedlab", "fbgemm"])
def test_a_memory_bar_is_as_long_with_its_rivals_hidden(generated, impl):
    ((lanes, scale),) = look(generated.only(impl), "memory").figures.values()
    whole = next(iter(look(generated.view, "memory").figures.values()))[0]
    assert lanes == [lane for lane in whole if lane.impl == impl]
    assert scale.mark == 1 and "hidden" in scale.label


@pytest.mark.parametrize("name", PAGES)
def test_every_page_leads_to_a_newer_run(results, name):
    write(results / "reference", "shipped", [row("torch")], day=9)
    for run, linked in (("old", True), ("reference/shipped", True), ("new", False)):
        (kind, first), *_ = look(view_of(results, Filters(text="nothing"), run), name).said
        assert (kind == "warning" and first[-1].goto.get("run") == "new") == linked


def test_a_link_opens_its_case_even_if_the_filters_hide_it(generated):
    case = generated.whole[0]["case"]
    for filters in (Filters(text="bfloat16"), Filters(text="nothing")):
        page = look(view_of(generated.folder, filters), "case", case=case)
        assert page.answers == look(view_of(generated.folder), "case", case=case).answers
        assert page.commands == [generated.whole[0]["command"]]


def test_a_run_with_nothing_wrong_opens_under_no_warning(tmp_path):
    """Its samples scatter and drift, but not by enough to change who wins."""
    rough = {"samples_s": [1e-3, 2e-3] * 8, "drift": 1.2}
    write(tmp_path, "run", [row("torch", 20), row("embedlab", 1.5, **rough)])
    assert not look(view_of(tmp_path), "overview").sentences("warning")
    assert not look(view_of(tmp_path), "cautions").tables


@pytest.mark.parametrize("fault", ["contended_samples", "throttled_samples", "other_processes"])
def test_a_caution_stands_only_over_its_cases_and_leads_to_its_rows(tmp_path, fault):
    rows = [row(impl, workload=f"w{n}") for n in range(6) for impl in ("torch", "embedlab")]
    for entry in (spoilt := rows[1:8:2]):
        entry[fault] = 31
    write(tmp_path, "run", rows)
    for text, warned in (("", True), ("w0", True), ("w5", False)):
        view = view_of(tmp_path, Filters({"impl": ["torch"]}, text))
        page = look(view, "time")
        assert [numbers(text) for text in page.sentences("warning")] == [[len(spoilt)]] * warned
        for link in (cells[-1] for kind, cells in page.said if kind == "warning"):
            listed = [(line[0].text, line[1].text) for line in look(view, link.goto["page"]).lines]
            assert listed == [(entry["case"], entry["impl"]) for entry in spoilt]
