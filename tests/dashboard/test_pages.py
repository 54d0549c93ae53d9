import re
from dataclasses import replace

import pandas as pd
import pytest

from dashboard import palette, report
from suites import history, profiling, store
from suites.results import diagnoses, diagnosis_text, difference_text, findings
from suites.results.comparisons import write_comparison
from suites.results.diagnoses import Outcome
from suites.results.unpaired import compare_runs
from tests.dashboard.helpers import BACKWARD, figures_in, markup_of, ops, row, shown, text_of, write
from tests.dashboard.recorder import look, view_of

# The URLs of the first release, each with a figure that its rows give.
ANSWERS = [
    ({"page": "overview", "run": "new", "suite": "gather", "dtype": "float32", "k": "small"}, "0.5×"),
    ({"page": "time", "race": "embedding backward", "time": "Intervals"}, "5×"),
    ({"page": "time", "time": "Samples"}, "10%"),
    ({"page": "time", "time": "Scaling"}, "10×"),
    ({"page": "time", "time": "Floor"}, "15.8%"),
    ({"page": "memory", "memory": "Peak"}, "50%"),
    ({"page": "memory", "memory": "Time against memory"}, "1.25×"),
    ({"page": "determinism", "determinism": "Same bits?", "op": "embedding"}, "2 of 2"),
    ({"page": "determinism", "determinism": "What it costs", "k": "small"}, "1.25×"),
    ({"page": "determinism", "determinism": "Error by dtype"}, "1.0e-07"),
    ({"page": "studies", "study": "Dense against index_add"}, "0.5×"),
    ({"page": "studies", "study": "Sparse against dense"}, "1%"),
    ({"page": "studies", "study": "int32 against int64"}, "2×"),
    ({"page": "studies", "study": "max_norm"}, "1×"),
    ({"page": "commits", "commits": "Two runs", "base": "old"}, "2 regressions"),
    ({"page": "commits", "commits": "History", "case": BACKWARD}, "2 runs"),
    ({"page": "case", "case": BACKWARD}, "800 µs"),
]


@pytest.mark.parametrize(("url", "figure"), ANSWERS, ids=["-".join(url.values()) for url, _ in ANSWERS])
def test_each_view_gives_its_answer_then_a_figure_then_rows(visit, results, url, figure):
    app = visit(results, **url)
    markup = markup_of(app)
    assert figure in text_of(" ".join(re.findall(r'<p class="el-answer">.*?</p>', markup)))
    assert "unknown" not in shown(app)
    assert markup.index('class="el-answer"') < markup.index('class="el-figure"')
    assert len(app.dataframe[0].value) and not any("_" in name for name in app.dataframe[0].value)


def test_overview_gives_the_code_to_use_and_lists_the_failures(visit, results):
    text = shown(visit(results))
    for code in (
        'embedlab.embedding(..., algorithm="index_add")',
        "embedlab.embedding(...)",
        "torch.gather(",
    ):
        assert code in text
    for line in ("wrong my-kernel", "off by one", "crashed fbgemm", "unsupported torch"):
        assert line in text


def test_filters_go_to_the_url_and_come_back(visit, results):
    app = visit(results)
    app.multiselect(key="impl").select("embedlab").run()
    app.text_input(key="k").set_value("MORE").run()
    assert dict(app.query_params) == {"run": "new", "page": "overview", "impl": "embedlab", "k": "MORE"}
    write(results, "newer", ops(ours_ms=2), day=3)
    (line,) = visit(results, **app.query_params).dataframe[0].value.to_dict("records")
    assert (line["implementation"], line["speed over stock (×)"]) == ("embedlab", pytest.approx(4))


@pytest.mark.parametrize(
    ("key", "page"),
    [
        ("run", "studies"),
        ("case", "case"),
        ("dtype", "time"),
        ("race", "time"),
        ("time", "time"),
        ("page", ""),
    ],
)
def test_an_unknown_value_in_the_url_is_named(visit, results, key, page):
    assert f"{key}=gone is unknown" in shown(visit(results, **{"page": page, key: "gone"}))


def test_an_empty_folder_says_what_to_run(visit, tmp_path):
    assert "python -m suites.run --preset smoke --out" in shown(visit(tmp_path / "absent"))


def test_the_reference_run_is_labelled(visit, tmp_path):
    write(tmp_path / "reference", "shipped", [row("torch")], device_name="Their CPU")
    text = shown(visit(tmp_path))
    assert "Reference run" in text and "Their CPU" in text


def test_unreadable_files_are_named_and_skipped(visit, tmp_path):
    good = write(tmp_path, "good", [row("torch")])
    (tmp_path / "cut.parquet").write_bytes(good.read_bytes()[:500])
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "foreign.parquet")
    write(tmp_path, "future", [row("torch")], day=1, schema_version=store.SCHEMA_VERSION + 1)
    write(tmp_path, "joined", [row("torch"), row("torch")], day=2)
    write(tmp_path, "mistyped", [row("torch")], day=3)
    store.read(tmp_path / "mistyped.parquet").assign(peak_bytes="many").to_parquet(
        tmp_path / "mistyped.parquet"
    )
    app = visit(tmp_path)
    for name in ("cut", "foreign", "future", "joined", "mistyped"):
        assert f"{name}.parquet: " in shown(app)
    assert app.selectbox(key="run").value == "good"


@pytest.mark.parametrize("change", [{"device_name": "Other CPU"}, {"allocator": "system"}, {"threads": 1}])
def test_unlike_runs_are_not_pooled(visit, tmp_path, change):
    write(tmp_path, "unlike", [row("embedlab", 9)], **change)
    write(tmp_path, "mine", [row("embedlab")], day=1)
    app = visit(tmp_path, page="commits", commits="History")
    assert "Left out: 1 run on other hardware" in shown(app)
    assert app.dataframe[0].value["time (ms)"].tolist() == [1]
    assert "Time verdicts are withheld" in shown(visit(tmp_path, page="commits"))


def test_history_gives_the_commands_answer_and_a_torch_upgrade_cuts_no_line(visit, tmp_path, capsys):
    for day in range(8):
        rows = [row("torch", 4), row("embedlab", 1 if day < 5 else 1.5), row("embedlab", suite="gather")]
        write(tmp_path, f"run{day}", rows, day=day, torch_version="2.11" if day < 2 else "2.14")
    assert history.main([str(tmp_path)]) == 1
    summary, _, _, _, where, command, *_ = capsys.readouterr().out.splitlines()
    assert report.main([str(tmp_path), "--out", str(tmp_path / "r.html")]) == 0
    app = visit(tmp_path, page="commits", commits="History")
    for text in (shown(app), text_of((tmp_path / "r.html").read_text(encoding="utf-8"))):
        for part in (summary, where, command, "takes 50% longer", "Over 8 runs", "from 2.11 to 2.14"):
            assert part.strip() in text
    assert "No step found" in shown(visit(tmp_path, page="commits", commits="History", suite="gather"))


def test_cpu_against_gpu(visit, tmp_path):
    write(tmp_path, "gpu", [row("torch", digest="other"), row("embedlab")], device="cuda:0")
    write(tmp_path, "cpu", [row("torch"), row("embedlab")], day=1)
    assert "in every case for embedlab; in none for torch" in shown(visit(tmp_path, page="determinism"))


def test_a_stored_comparison(visit, results):
    path = write_comparison(
        compare_runs(*(store.read(results / f"{n}.parquet") for n in ("old", "new"))), results
    )
    assert "1 regression among 1" in shown(
        visit(results, page="commits", k="more", impl="embedlab", phase="backward")
    )
    for run in store.list_files(results):
        run.unlink()
    assert "2 regressions" in shown(visit(results))
    assert report.main([str(results), "--out", str(results / "r.html")]) == 0
    assert "2 regressions" in (results / "r.html").read_text(encoding="utf-8")
    path.write_bytes(b"cut short")
    assert f"{path.name} is not readable" in shown(visit(results, page="commits"))


def test_a_profile_is_shown_only_from_inside_the_folder(visit, tmp_path):
    for folder in (tmp_path / "results" / "profile", tmp_path / "outside"):
        folder.mkdir(parents=True)
        kernels = {"name": ["embedlab::sort"], "kind": "stage", "launches": 2, "self_time_s": 1e-3}
        pd.DataFrame(kernels).to_parquet(folder / profiling.KERNELS)
        pd.DataFrame({"time_s": [0, 1e-3], "bytes": [0, 4096]}).to_parquet(folder / profiling.MEMORY)
        (folder / profiling.TRACE).write_text("{}")
    paths = {"embedlab": "profile", "torch": "../outside", "fbgemm": "gone"}
    write(tmp_path / "results", "run", [row(impl, profile_path=path) for impl, path in paths.items()])
    app = visit(tmp_path / "results", page="case")
    assert any("embedlab::sort" in text for text in figures_in(markup_of(app))[1])
    assert app.selectbox(key="trace").options == ["embedlab"]
    assert "outside the results folder" in shown(app) and "fbgemm cannot be read" in shown(app)


def test_a_diagnosis_gives_the_terminals_advice_with_or_without_runs(visit, tmp_path):
    written = Outcome("as written", "ok", time_s=1, speedup=1, reproducible=True)
    remedy = Outcome("a remedy", "ok", None, 0.5, 1, 2, 1.9, 2.1, 6, difference=0, code="enable('<b>')")
    sites = pd.DataFrame({"site": ["table"], "op": "embedding", "calls": 1, "forward_s": 0.6, "share": 0.6})
    made = diagnoses.Diagnosis("id", "<i>net</i>", "Test CPU", (written, remedy), sites, None)
    diagnoses.write(made, tmp_path)
    ((sentence, code),) = diagnosis_text.advice(made)
    alone = shown(visit(tmp_path))
    write(tmp_path / "reference", "shipped", [row("torch")])
    for text in (alone, shown(visit(tmp_path))):
        assert sentence in text and code in text and made.name in text


@pytest.mark.parametrize("on_other_threads", [False, True])
def test_a_diagnosis_gives_its_first_difference_as_text_above_the_figure(visit, tmp_path, on_other_threads):
    found = diagnoses.Divergence("aten::index_put_", True, 3, "<b>net</b>.**table**", "$train$.py:12")
    outcomes = (Outcome("as written", "ok", time_s=1, speedup=1, reproducible=on_other_threads),)
    sites = pd.DataFrame({"site": ["table"], "op": "embedding", "calls": 1, "forward_s": 0.6, "share": 0.6})
    made = diagnoses.Diagnosis("id", "net", "CPU", outcomes, sites, found)
    if on_other_threads:
        made = replace(made, divergence=None, other_threads=diagnoses.OtherThreads(1, found))
    diagnoses.write(made, tmp_path)
    above = text_of(markup_of(visit(tmp_path)).partition('<img class="el-figure"')[0])
    assert difference_text.repeatability(made) in above
    assert f"Step 3 Op {found.op} Module {found.module} Source line {found.line}" in above


def test_every_stored_diagnosis_is_listed_and_opens(tmp_path):
    write(tmp_path, "run", [row("torch")])
    sites = pd.DataFrame({"site": ["table"], "op": "embedding", "calls": 1, "forward_s": 0.6, "share": 0.6})
    outcomes = (Outcome("as written", "ok", time_s=1, speedup=1, reproducible=True),)
    for key, folder in {"1": tmp_path, "2": tmp_path, "3": tmp_path / "reference"}.items():
        diagnoses.write(diagnoses.Diagnosis(key, f"net-{key}", "CPU", outcomes, sites, None), folder)
    view = view_of(tmp_path)
    links = [line[0] for line in look(view, "model").tables[-1]]
    assert [link.text for link in links] == ["net-2", "net-1", "net-3"]
    for link in links:
        page = look(view, "model", **link.goto)
        assert list(page.figures) == [f"Remedies, {link.text}"]
        assert bool(page.sentences("warning")) == (link is not links[0])


def test_every_built_in_implementation_has_a_look_of_its_own():
    from suites.catalog import registry

    registry.load()
    entries = (entry for suite in registry.IMPLEMENTATIONS.values() for entry in suite.values())
    colours = [palette.colour(name) for name in {e.name for e in entries if e.origin != "plugin"}]
    assert len(set(colours)) == len(colours) and palette.colour("a-plug-in") not in colours


def test_the_training_page_names_each_steps_fastest(tmp_path):
    steps = {
        "few": {"torch": 9, "embedlab": 8, "embedlab-sparse": 1},
        "many": {"torch": 2, "embedlab-sparse": 5},
    }
    step = {"suite": "training_step", "phase": "step", "optimizer": "sgd", "share_touched": 0.5}
    rows = [row(impl, ms, workload=name, **step) for name in steps for impl, ms in steps[name].items()]
    path = write(tmp_path, "run", rows)
    page = look(view_of(tmp_path), "training")
    assert page.answers == [findings.finding("training_step", store.read(path)).answer]
    assert [line[1].text for line in page.lines] == [min(times, key=times.get) for times in steps.values()]
    assert page.order == ["figure", "table"]


def test_no_plugin_takes_a_built_in_colour():
    built_in = set(
        map(palette.colour, ("torch", "fbgemm", "embedlab", "embedlab-index-add", "embedlab-sparse"))
    )
    assert built_in.isdisjoint(palette.colour(f"plugin-{n}") for n in range(50))
