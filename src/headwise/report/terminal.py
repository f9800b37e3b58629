"""Scores and predictions as plain text."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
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
_TITLES = {
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "entity_f1": "entity F1",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "mae": "mean error",
    "rmse": "RMSE",
    "bleu": "BLEU",
    "chrf": "chrF",
    "reverse_recall@1": "reverse recall@1",
}
_KEPT = {
    "fine_tuned": "fine-tuned",
    "frozen_head": "frozen, with a fitted head",
    "base": "unchanged",
}
_BASELINES = {
    "majority": "commonest class",
    "mean": "the mean",
    "copy": "the source, copied",
    "tfidf": "TF-IDF from {rows}",
    "pixels": "plain pixels of {rows}",
    "lookup": "names seen in {rows}",
}


def metric_title(metric: str) -> str:
    return _TITLES.get(metric, metric)


def shown_metric(metric: str, value: float) -> str:
    if metric in ("bleu", "chrf"):
        return f"{value:.1f}"
    if metric in ("mae", "rmse"):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
    return f"{value:.3f}" if metric in ("spearman", "pearson") else f"{value:.1%}"


def aligned(rows: list[list[str]]) -> Iterator[str]:
    """The first column to the left and the others to the right, also in Chinese."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]
        yield ("  " + "  ".join(cells)).rstrip()


def score_heading(report: Mapping[str, Any]) -> str:
    rows = plural(report["scored_rows"], "row")
    return _ROWS[report["scored_on"]].format(rows=rows, seen=report.get("seen_rows"))


def score_table(report: Mapping[str, Any]) -> list[list[str]]:
    ours, intervals = report["metrics"], report["intervals"]

    def line(name: str, cell: Callable[[str], str], interval: Callable[[str], str]) -> list[str]:
        cells = ([cell(m), interval(m)] if m in intervals else [cell(m)] for m in ours)
        return [name, *chain.from_iterable(cells)]

    def title(metric: str) -> str:
        exact = metric == "accuracy" and report["task"] == "multilabel"
        return "all labels right" if exact else metric_title(metric)

    def scores(of: Mapping[str, float]) -> Callable[[str], str]:
        return lambda metric: shown_metric(metric, of[metric])

    def ends(metric: str) -> str:
        return " to ".join(shown_metric(metric, end) for end in intervals[metric])

    table = [line("", title, lambda _: "95% interval"), line("this model", scores(ours), ends)]
    for name, theirs in reversed(report["baselines"].items()):
        rows = plural(int(theirs.get("training_rows", 0)), "row")
        table.append(line(_BASELINES[name].format(rows=rows), scores(theirs), lambda _: ""))
    return table


def _group_table(report: Mapping[str, Any]) -> list[list[str]]:
    (headline,), groups = report["intervals"], report["groups"]
    metrics = [headline, *[name for name in report["metrics"] if name != headline][:1]]
    reading = ["unknown words", "pieces a word"] * ("tokenizer" in groups[0])
    names = [metric_title(headline), "95% interval", *map(metric_title, metrics[1:])]
    table = [["", "rows", *names, "abstains", *reading]]
    for group in groups:
        first, *others = (shown_metric(name, group["metrics"][name]) for name in metrics)
        ends = " to ".join(shown_metric(headline, end) for end in group["intervals"][headline])
        counts = [group["group"] or "(blank)", f"{group['rows']:,}"]
        table.append([*counts, first, ends, *others, f"{group['abstained']:.1%}"])
        if read := group.get("tokenizer"):
            table[-1] += [f"{read['unknown']:.1%}", f"{read['pieces_per_word']:.2f}"]
    return table


def score_lines(report: Mapping[str, Any]) -> Iterator[str]:
    if report["task"] == "generate":
        (low, high), metrics = report["intervals"]["perplexity"], report["metrics"]
        yield (
            f"Perplexity {metrics['perplexity']:.2f} (95% interval {low:.2f} to {high:.2f}) and "
            f"loss {metrics['loss']:.3f}, on {plural(report['scored_tokens'], 'token')} in "
            f"windows of {report['context']}.\nText that trained it would count too."
        )
        return
    yield score_heading(report)
    yield from aligned(score_table(report))
    for metric, signature in report.get("signatures", {}).items():
        yield f"{metric_title(metric)}: {signature}"
    if (answered := report.get("answered")) and 0 < answered["coverage"] < 1:
        (metric,) = report["intervals"]
        yield (
            f"It abstains on {1 - answered['coverage']:.1%} of these rows, which still count "
            "above. "
            f"On the rest, {metric_title(metric)} is "
            f"{shown_metric(metric, answered['metrics'][metric])}."
        )
    if "candidates" in report:
        yield f"Each row's match was sought among {report['candidates']:,}."
    if "groups" in report:
        yield f"\nBy {printable(report['by'])}:"
        yield from aligned(_group_table(report))
    if scheme := report.get("tag_scheme"):
        source = "character offsets" if scheme == "spans" else f"{scheme} tags"
        yield f"An entity is right if its start, end and type all are. They come from {source}."

    if weakest := [c for c in report.get("classes", []) if c["rows"] and c["f1"] < 1][:_SHOWN]:
        yield "\nWeakest classes:"
        yield from aligned(
            [["", "F1", "precision", "recall", "entities" if scheme else "rows"]]
            + [
                [
                    c["label"],
                    *(f"{c[k]:.0%}" for k in ("f1", "precision", "recall")),
                    f"{c['rows']:,}",
                ]
                for c in weakest
            ]
        )
    if confusions := report.get("confusions", [])[:_SHOWN]:
        yield "\nCommonest confusions (label -> prediction):"
        yield from aligned(
            [[f"{c['label']} -> {c['prediction']}", plural(c["rows"], "row")] for c in confusions]
        )


def saved_line(report: Mapping[str, Any], out: object) -> str:
    model = "a model trained from scratch"
    if report["base"] is not None:
        model = f"{report['base']}, {_KEPT[report['kept']]}"
    page = f" The report is {out}.report.html." if "findings" in report else ""
    return printable(f"Saved to {out} after {report['seconds']:,.0f} s: {model}.{page}")


def pretraining_lines(report: Mapping[str, Any], out: object) -> Iterator[str]:
    contrastive = report["objective"] == "contrastive"
    unit = "row" if contrastive else "token"
    held = plural(report[f"held_out_{unit}s"], f"held-out {unit}")
    among = f", each of which seeks its match among {report['candidates']:,}" if contrastive else ""
    yield f"On {held}{among}. They also chose the weights:"
    yield from aligned(
        [[name.replace("_", " "), f"{n:.3f}"] for name, n in report["metrics"].items()]
    )
    task = " --task translate" * (report["objective"] == "span")
    yield printable(
        f"Saved {report['parameters']:,} parameters to {out} after {report['seconds']:,.0f} s."
    )
    if contrastive and len(report["text"]) == 1:
        yield "A sentence's match is a thinned copy, which is easy to find. Score it on real pairs."
    if contrastive:
        yield printable(f"Use it: headwise embed {out} DATA --out vectors.npy")
    elif report["objective"] == "causal":
        yield printable(f"Try it: headwise generate {out} --input TEXT")
    else:
        yield printable(f"Use it: headwise train DATA{task} --base {out} --out DIR")


def prediction_line(text: str, result: Mapping[str, Any]) -> str:
    """The prediction, how sure it is, and the text, with tabs between."""
    prediction, certainty = result["prediction"], result["confidence"]
    if prediction is None:
        return f"\t\t(unreadable) {printable(text)}"
    if result.get("keywords"):
        prediction = f"{prediction} ({result['keywords']})"
    if isinstance(prediction, list):
        items = [
            f"{i['label']}: {i['text']}" if isinstance(i, dict) else str(i) for i in prediction
        ]
        prediction = " | ".join(items) or "(none)"
    if certainty is None:
        prediction = f"{prediction:.6g}"
        certainty = f"{result['low']:.4g} to {result['high']:.4g}" if "low" in result else ""
    else:
        certainty = f"{certainty:.3f}"
    shown = f"(abstains: {result['abstain_reason']}) " if result["abstain"] else ""
    shown += printable(text)
    return f"{printable(str(prediction))}\t{certainty}\t{shown}"
