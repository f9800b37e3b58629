"""Whether a new model should replace an old one."""

import time
from typing import Any

import numpy as np

from headwise import console
from headwise.auditing.findings import shown_label
from headwise.data.examples import Examples
from headwise.metrics.intervals import of_difference
from headwise.runtime.evaluation import Scored, unseen_rows
from headwise.runtime.paired import classes_worse, resampled_scores
from headwise.runtime.predictor import Predictor

_QUOTED_CHARACTERS = 200


def _timed(model: Predictor, rows: Examples) -> tuple[Scored, float]:
    model.answers(rows.texts[:8])  # reads the weights in, which is no part of the rate
    began = time.perf_counter()
    scored = model.judge(rows)
    return scored, len(rows) / (time.perf_counter() - began)


def compare_models(
    old: Predictor, new: Predictor, every: Examples, max_drop: float | None
) -> dict[str, Any]:
    """`max_drop` is in points of the headline metric."""
    records = [model.splits for model in (old, new) if model.splits]
    rows, provenance = unseen_rows(every, sum(records[1:], records[0]) if records else None, False)
    if not (old.knows_its_rows and new.knows_its_rows):
        provenance["scored_on"] = "unchecked_rows"
    with console.quietly(True):
        (before, old_rate), (after, new_rate) = (_timed(model, rows) for model in (old, new))
    before, after = (side.respelled(new.codec) for side in (before, after))
    codec, metric = new.codec, new.codec.headline
    scores = [codec.metrics(rows.labels, side.answers) for side in (before, after)]
    gaps = resampled_scores(codec, after) - resampled_scores(codec, before)
    difference = scores[1][metric] - scores[0][metric]
    low, high = of_difference(gaps, len(rows))
    flipped = np.flatnonzero(~codec.agree(before.answers, after.answers))
    flipped = flipped[
        np.argsort(after.right[flipped].astype(int) - before.right[flipped], kind="stable")
    ]
    return {
        "rows": every.rows_read,
        "scored_rows": len(rows),
        **provenance,
        "metric": metric,
        "old": {
            "metrics": scores[0],
            "rows_per_second": old_rate,
            "bytes": old.runner.weight_bytes,
        },
        "new": {
            "metrics": scores[1],
            "rows_per_second": new_rate,
            "bytes": new.runner.weight_bytes,
        },
        "difference": difference,
        "interval": [low, high],
        "verdict": "better" if low > 0 else "worse" if high < 0 else "no_clear_difference",
        "max_drop": max_drop,
        "passed": max_drop is None or -100 * difference <= max_drop + 1e-9,
        "classes_worse": classes_worse(before, after),
        "broken": int((before.right & ~after.right).sum()),
        "fixed": int((after.right & ~before.right).sum()),
        "flipped": [
            {
                "row": int(rows.numbers[n]) - 1,
                "text": rows.texts[n][:_QUOTED_CHARACTERS],
                "label": shown_label(rows.labels[n]),
                "old": shown_label(before.answers[n]),
                "new": shown_label(after.answers[n]),
            }
            for n in flipped.tolist()
        ],
    }
