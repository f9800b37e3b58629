"""Scores and predictions as plain text."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.cells import cell_len

from headwise.console import plural, printable

_SHOWN = 5
_ROWS = {
    "held_out_rows": "Score on {rows} held out from training, which chose nothing:",
    "test_file": "Score on {rows} of the test data, which chose nothing:",
    "cross_validation": "Cross-validated score on {rows}. It describes the recipe, not the saved\n"
    "weights, which then learned from every row:",
    "unseen_rows": "Score on {rows} that neither trained nor chose the model:",
    "seen_rows": "Score on {rows}, of which {seen:,} trained or chose the model. It is too high:",
    "unchecked_rows": "Score on {rows}. There is no record of this model's splits, so rows that\n"
    "trained it could not be left out:",
}


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    """The first column to the left and the others to the right, also in Chinese."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]
        yield ("  " + "  ".join(cells)).rstrip()


def score_lines(report: Mapping[str, Any]) -> Iterator[str]:
    rows = plural(report["scored_rows"], "row")
    yield _ROWS[report["scored_on"]].format(rows=rows, seen=report.get("seen_rows"))

    def line(name: str, scores: Mapping[str, float], interval: str = "") -> list[str]:
        return [name, f"{scores['accuracy']:.1%}", interval, f"{scores['macro_f1']:.1%}"]

    low, high = report["intervals"]["accuracy"]
    table = [["", "accuracy", "95% interval", "macro-F1"]]
    table.append(line("this model", report["metrics"], f"{low:.1%} to {high:.1%}"))
    if tfidf := report["baselines"].get("tfidf"):
        table.append(line(f"TF-IDF from {plural(tfidf['training_rows'], 'row')}", tfidf))
    table.append(line("commonest class", report["baselines"]["majority"]))
    yield from _aligned(table)

    if weakest := [c for c in report["classes"] if c["rows"] and c["f1"] < 1][:_SHOWN]:
        yield "\nWeakest classes:"
        yield from _aligned(
            [["", "F1", "precision", "recall", "rows"]]
            + [
                [
                    c["label"],
                    *(f"{c[k]:.0%}" for k in ("f1", "precision", "recall")),
                    f"{c['rows']:,}",
                ]
                for c in weakest
            ]
        )
    if confusions := report["confusions"][:_SHOWN]:
        yield "\nCommonest confusions (label -> prediction):"
        yield from _aligned(
            [[f"{c['label']} -> {c['prediction']}", plural(c["rows"], "row")] for c in confusions]
        )


def training_lines(report: Mapping[str, Any], out: object) -> Iterator[str]:
    yield from score_lines(report)
    model = "a model trained from scratch"
    if report["base"] is not None:
        tuned = report["kept"] == "fine_tuned"
        model = f"{report['base']}, {'fine-tuned' if tuned else 'frozen, with a fitted head'}"
    yield "\n" + printable(f"Saved to {out} after {report['seconds']:,.0f} s: {model}.")


def prediction_line(text: str, result: Mapping[str, Any]) -> str:
    shown = "(blank text: abstains)" if result["abstain"] else printable(text)
    return f"{printable(str(result['prediction']))}\t{result['confidence']:.3f}\t{shown}"
