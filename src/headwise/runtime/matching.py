"""The score of a model that embeds: whether it finds each row's match among all the others."""

from collections.abc import Sequence
from typing import Any

from headwise.data.examples import Examples
from headwise.data.matches import read_matches
from headwise.data.pictures import are_pictures
from headwise.data.reading import Options
from headwise.errors import InputError
from headwise.metrics.intervals import wilson
from headwise.metrics.retrieval import Distinct, recalls
from headwise.runtime.embedding import Embedder
from headwise.runtime.evaluation import unseen_rows
from headwise.runtime.model import Given, Model


def sides_of(rows: Examples) -> tuple[Distinct, Distinct]:
    seconds = Examples(rows.labels, rows.labels, rows.numbers, rows.rows_read)
    return Distinct.of(rows.hashes.tolist()), Distinct.of(seconds.hashes.tolist())


def matching_score(
    towers: tuple[Model, Model],
    data: Any,
    options: Options,
    text: Sequence[str],
    template: str | None,
    include_seen: bool,
) -> dict[str, Any]:
    found = read_matches(data, options, text, template, towers[0].card.sides)
    if not found.paired:
        raise InputError(
            f"{towers[0].name} has no head for labels. It is scored on pairs that belong together "
            "(name both columns with --text), or on labelled rows with --labels a,b,c."
        )
    if are_pictures(found.rows.texts) != towers[0].reads_images:
        kind = "images with captions" if towers[0].reads_images else "pairs of texts"
        raise InputError(f"{towers[0].name} is scored on {kind}.")
    record, complete = towers[0].splits, towers[0].knows_its_rows
    rows, provenance = unseen_rows(found.rows, record, include_seen, complete)
    sides = firsts, seconds = sides_of(rows)
    if len(seconds.rows) < 2:
        raise InputError("Every pair has the same second text, so there is nothing to choose.")
    first, second = (
        Embedder(tower).array(Given(texts[n] for n in side.rows))
        for tower, texts, side in zip(towers, (rows.texts, rows.labels), sides, strict=True)
    )
    metrics = recalls(first, second, firsts.ids, seconds.ids)
    return {
        "rows": found.rows.rows_read,
        "text": found.columns,
        "label": None,
        "task": "match",
        "scored_rows": len(rows),
        "candidates": len(second),
        "metrics": metrics,
        "intervals": {"recall@1": wilson(metrics["recall@1"], len(first))},
        **provenance,
        "baselines": {},
    }
