"""Explanations for people: coloured in a terminal, in a notebook, and on a page."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from headwise.console import plural, printable
from headwise.data.pictures import Picture
from headwise.data.texts import Pair
from headwise.report.findings import finding_lines
from headwise.report.html import pages
from headwise.report.terminal import aligned, prediction_line

_FOR, _AGAINST = (230, 110, 20), (37, 99, 200)  # told apart with any colour blindness
_IMAGE_SIDE, _TOP_SHOWN, _LABELS_SHOWN, _HEADS_SHOWN = 320, 6, 20, 8
Record = Mapping[str, Any]


def _strengths(units: Sequence[Record]) -> list[float]:
    """From -1 to 1."""
    largest = max((abs(unit["score"]) for unit in units), default=0) or 1.0
    return [unit["score"] / largest for unit in units]


def _runs(text: str, words: Sequence[Record]) -> Iterator[tuple[str, float, float | None]]:
    """The text from the first word to the last, with each piece's strength and score."""
    done = None
    for word, strength in zip(words, _strengths(words), strict=True):
        shift = len(text.first) + 1 if isinstance(text, Pair) and word.get("side") else 0
        yield text[word["start"] + shift if done is None else done : word["start"] + shift], 0, None
        yield word["text"], strength, word["score"]
        done = word["end"] + shift


def _colour(strength: float) -> str:
    return "rgba({},{},{},{:.2f})".format(
        *(_FOR if strength > 0 else _AGAINST), 0.7 * abs(strength)
    )


def _title(part: Record) -> str:
    if isinstance(part.get("prediction"), float):
        return "a higher number"
    entity = f" {part['text']!r}" if "text" in part else ""
    return f"{part['target']}{entity}" + (
        f" against {part['against']}" if "against" in part else ""
    )


def proof(figures: Record, what: str, number: bool) -> str:
    """One sentence on faithfulness."""
    shown = {k: f"{v:.4g}" if number else f"{v:.0%}" for k, v in figures.items() if v is not None}
    return (
        f"{shown['whole']} as it is; {shown['without_top']} without {what} (random: "
        f"{shown['without_random']}); {shown['only_top']} with only that (random: "
        f"{shown['only_random']})."
    )


def _proof_of(part: Record, row: Record) -> str:
    figures, noun = part["faithfulness"], "region" if "regions" in row else "word"
    what = f"the top {plural(figures['top'], noun)}" if figures["top"] > 1 else f"the top {noun}"
    line = proof(figures, what, isinstance(row["prediction"], float))
    line += " This is no better than random." * (figures["beats_random"] is False)
    if "steps" in part:
        line += f" Completeness error {part['completeness_error']:.1%}, in {part['steps']} steps."
    return line


def _parts(row: Record) -> Sequence[Record]:
    return row.get("parts", [row] if row.get("faithfulness") else [])  # type: ignore[no-any-return]


def _headline(row: Record) -> str:
    answer, certainty, remark = prediction_line("", row).split("\t")
    return " ".join(filter(None, [answer, certainty and f"({certainty})", remark])).strip()


def _drawn(text: str, row: Record) -> dict[str, Any]:
    """What the template needs of one row."""
    parts, image = [], text.data_url(_IMAGE_SIDE) if isinstance(text, Picture) else None
    for part in _parts(row):
        runs = [
            (piece, _colour(s), score) for piece, s, score in _runs(text, part.get("words", []))
        ]
        boxes = []
        if isinstance(text, Picture):
            width, height = text.look.width / 100, text.look.height / 100
            boxes = [
                f"left:{r['left'] / width:.2f}%;top:{r['top'] / height:.2f}%;"
                f"width:{(r['right'] - r['left']) / width:.2f}%;"
                f"height:{(r['bottom'] - r['top']) / height:.2f}%;background:{_colour(strength)}"
                for r, strength in zip(part["regions"], _strengths(part["regions"]), strict=True)
            ]
        parts.append(
            {"title": _title(part), "runs": runs, "boxes": boxes, "proof": _proof_of(part, row)}
        )
    caption = text[:2000] if isinstance(text, Picture) or not parts else ""
    return {"headline": _headline(row), "parts": parts, "image": image, "caption": caption}


def notebook_view(texts: Sequence[str], rows: Sequence[Record]) -> str:
    return pages().get_template("explained.html").render(rows=[*map(_drawn, texts, rows)])


def page(
    texts: Sequence[str],
    rows: Sequence[Record],
    report: Record,
    views: Sequence[Record],
    title: str,
) -> str:
    pictured = [
        {
            **view,
            "image": view["text"].data_url(_IMAGE_SIDE)
            if isinstance(view["text"], Picture)
            else None,
            "text": view["text"][:80],
        }
        for view in views
    ]
    return (
        pages()
        .get_template("explain.html")
        .render(
            title=title,
            rows=[*map(_drawn, texts, rows)],
            report=report,
            facts=list(_facts(report)),
            heads=_head_table(report["heads"]) if "heads" in report else None,
            views=pictured,
            nonce=secrets.token_hex(8),
        )
    )


def _style(strength: float) -> str:
    if abs(strength) < 0.08:
        return ""
    mixed = (
        round(255 + (c - 255) * (0.15 + 0.7 * abs(strength)))
        for c in (_FOR if strength > 0 else _AGAINST)
    )
    return "black on rgb({},{},{})".format(*mixed)


def terminal_view(text: str, row: Record) -> Iterator[Text]:
    """The top words are also listed, for output without colour."""
    yield Text(_headline(row) + f"  {printable(text)}" * (not row["words"]), "bold")
    for part in _parts(row):
        title = printable(f"for {_title(part)}: ")
        if regions := part.get("regions"):
            side, strengths = round(len(regions) ** 0.5), _strengths(regions)
            yield Text(f"  {title}")
            for start in range(0, len(regions), side):
                cells = (
                    (f"{9 * s:+3.0f} " if abs(s) > 0.06 else "  . ", _style(s))
                    for s in strengths[start : start + side]
                )
                yield Text.assemble("  ", *cells)
        else:
            runs = (
                (printable(p.replace("\n", " ⏎ ")), _style(s))
                for p, s, _ in _runs(text, part["words"])
            )
            top = sorted(part["words"], key=lambda word: -abs(word["score"]))[:_TOP_SHOWN]
            yield Text.assemble("  ", *runs)
            yield Text(
                f"  {title}" + printable(", ".join(f"{w['text']} {w['score']:+.2g}" for w in top))
            )
        yield Text(f"  {_proof_of(part, row)}", "dim")


def _facts(report: Record) -> Iterator[str]:
    tried = ", ".join(f"{name} {gain:.2f}" for name, gain in report["methods_tried"].items())
    yield (
        f"{plural(report['rows'], 'row')}, by {report['method']}."
        + f" Gain over random in a trial, where a small lead does not count: {tried}." * bool(tried)
    )
    if report["rows"] > 1 and "faithfulness" in report:
        yield "On average: " + proof(
            report["faithfulness"], "the top fifth", report["task"] == "regress"
        )
    if report["rows"] > 1 and "punctuation_share" in report:
        yield (
            f"Punctuation gets {report['punctuation_share']:.0%} of the attribution, and special "
            f"tokens {report['special_share']:.0%}."
        )
    for name, found in report["agreement"].items():
        if not found["rows"]:
            yield f"No row has words both inside and outside your {name}."
            continue
        yield (
            f"Your {name} mark {found['words_marked']:.0%} of the words in "
            f"{plural(found['rows'], 'row')}, and the top word in {found['top_word_marked']:.0%}; "
            f"average precision is {found['average_precision']:.2f}."
        )


def _head_table(heads: Sequence[Record]) -> list[list[str]]:
    keys = "importance", "entropy", "stability", "across_classes"
    return [["layer.head", *(key.replace("_", " ") for key in keys), "degenerate"]] + [
        [
            f"{h['layer']}.{h['head']}",
            *("" if h[k] is None else f"{h[k]:.2f}" for k in keys),
            h["degenerate"] or "",
        ]
        for h in sorted(heads, key=lambda head: -head["importance"])
    ]


def summary_lines(report: Record) -> Iterator[str]:
    yield from _facts(report)
    if report["rows"] > 1 and report["words"]:
        yield "\nThe words that count most:"
        for label, words in list(report["words"].items())[:_LABELS_SHOWN]:
            yield printable(f"  {label}: {'  '.join(words)}")
    if heads := report.get("heads"):
        idle = sum(bool(head["degenerate"]) for head in heads)
        verdict = f"{idle} of {len(heads)} heads are degenerate"
        if heads[0]["degenerate"] is None:
            verdict = "It takes five rows to tell which heads are degenerate"
        yield f"\n{verdict}. The most important:"
        yield from aligned(_head_table(heads)[: 1 + _HEADS_SHOWN])
    if report["errors"] or report["warnings"]:
        yield ""
        yield from finding_lines(report, with_info=False)
