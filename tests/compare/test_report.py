import io
import json

from markdown_it import MarkdownIt
from rich.console import Console

from suites.cli import verdicts as report
from suites.results.unpaired import compare_runs
from tests.compare.helpers import row, run

ODD = "gather/[red]a|b<img src=x>*c*`d`![e](f)"


def test_names_stay_text():
    table = compare_runs(run(row(ODD, run_id="@team\n# x")), run(row(ODD, time=1)))
    tokens = MarkdownIt().enable("table").parse(report.markdown(table))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert ODD in [child.content for child in inline]
    assert not any("@team" in child.content for child in inline)

    terminal = io.StringIO()
    report.print_table(table, Console(file=terminal, width=200))
    assert ODD in terminal.getvalue()


def test_markdown_has_times_subjects_and_the_command_that_settles_a_large_change():
    case, stored = "gather/```\n# x", "python -m suites.run --preset=full --peers -k other --threads=2"
    base = row(case, commit="a" * 40, commit_subject="Before")
    head = row(case, time=1.15e-3, commit="b" * 40, commit_subject="After", command=stored)
    text = report.markdown(compare_runs(run(base), run(head)))
    assert all(part in text for part in ("| 1 ms | 1.15 ms |", '"Before"', '"After"', "measured +15%"))
    (block,) = (token.content for token in MarkdownIt().parse(text) if token.type == "fence")
    assert block == (
        f"python -m suites.compare {'a' * 12} {'b' * 12} --suite=gather -k 'gather/``` # x' "
        "--impl=embedlab --preset=full --threads=2\n"
    )


def test_long_markdown_fits_a_comment_and_keeps_the_regression():
    rows = [row(f"gather/{number}") for number in range(2000)]
    text = report.markdown(compare_runs(run(*rows), run(*rows[:-1], row("gather/1999", time=1))))
    assert len(text.encode()) < 65_536
    assert "| gather/1999 | embedlab | slower |" in text
    assert "more rows are in the parquet" in text


def test_benchmark_json_leaves_out_failed_cases():
    base = run(row("gather/a"), row("gather/b"), row("gather/gone"))
    head = run(row("gather/a", time=0.002), row("gather/b", status="wrong"))
    assert json.loads(report.benchmark_json(compare_runs(base, head))) == [
        {"name": "gather/a embedlab peak", "unit": "bytes", "value": 4096},
        {"name": "gather/a embedlab time", "unit": "us", "value": 2000},
    ]
