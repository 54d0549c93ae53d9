"""The end of a run, on the stored reference run."""

import pytest

from suites import results
from suites.cli import summary, terminal
from suites.results import advice, commands, ranking, words
from tests.suite.helpers import ROOT


@pytest.fixture(scope="module")
def rows():
    runs = map(results.read, results.list_files(ROOT / "results/reference"))
    return max((rows for rows in runs if rows.preset[0] == "default"), key=len)


def printed(rows, capsys, **options):
    summary.show(rows, ROOT / "results/run.parquet", "embedlab dashboard", **options)
    return capsys.readouterr().out


def test_it_is_one_screen_with_each_op_and_every_loss_counted(rows, capsys):
    text, enriched = printed(rows, capsys), ranking.enrich(rows)
    assert len(text.splitlines()) <= 32 and max(map(len, text.splitlines())) <= 120
    for op in rows.loc[rows["suite_kind"] == "op", "suite"].unique():
        assert any(line.startswith(f"{op} ") for line in text.splitlines())
    assert "mean speed over stock's dense call:\n" in text
    assert f"loses {len(advice.losses(enriched))} of {len(ranking.duels(enriched))} cases" in text
    assert "interval" not in text and "interval" in printed(rows, capsys, verbose=True)


def test_every_line_of_the_table_lines_up_with_its_heading(rows, capsys):
    lines, choices = printed(rows, capsys).splitlines(), list(advice.choices(ranking.enrich(rows)))
    heading = next(line for line in lines if line.endswith("  Use"))
    assert {choice.sparse for choice in choices} == {False, True}
    for choice in choices:
        (line,) = (line for line in lines if line.startswith(f"{choice.label}  "))
        assert line[heading.index("Use") :] == choice.usage
        for phase, gain in choice.gains.items():
            end = heading.index(f"  {words.spaced(phase)}") + 2 + len(phase)
            assert line[:end].endswith(f" {words.times(gain)}")


def test_columns_line_up_whatever_a_user_named():
    assert terminal.columns([("表", "x"), ("a\tb", "y"), ("abc", "z")]) == ["表    x", "a\\tb  y", "abc   z"]


def test_a_command_says_which_of_its_files_are_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "python -m suites.run '--trace=my ids.npy' --plugin=mine.py --rows=5"
    assert commands.missing_files(command) == (
        "The command needs the trace my ids.npy and the plug-in mine.py, which are not here. "
        "embedlab ships no traces."
    )
    (tmp_path / "my ids.npy").touch()
    assert commands.missing_files(command) == "The command needs the plug-in mine.py, which is not here."
    (tmp_path / "mine.py").touch()
    assert commands.missing_files(command) == commands.missing_files("it's cut short") == ""


def test_the_choice_follows_the_rows(rows):
    def chosen(rows):
        return {choice.label: choice for choice in advice.choices(ranking.enrich(rows))}

    ours = (rows["suite"] == "gather") & (rows["origin"] == "ours")
    assert chosen(rows)["gather"].impl.startswith("embedlab")
    assert "coalesce=True" in chosen(rows)["embedding, sparse"].usage
    slowed = rows.assign(time_median_s=rows["time_median_s"] * ours.map({True: 100, False: 1}))
    failed = rows.assign(status=rows["status"].mask(ours & ~rows[ours].duplicated("impl"), "wrong"))
    for changed in (slowed, failed):
        assert not chosen(changed)["gather"].impl.startswith("embedlab")


def test_a_gradient_that_is_only_returned_never_wins(rows):
    returned = ranking.enrich(rows[rows["sparse"] == "returned"])
    assert returned.sort_values("time_median_s")["sparse_gradient"].iloc[0]
    for column in ("time_median_s", "peak_bytes"):
        assert not ranking.pick(returned, column).impl.endswith("-sparse")
    assert ranking.duels(returned).empty
    assert returned.loc[returned["sparse_gradient"], "speedup"].isna().all()
