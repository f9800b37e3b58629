"""Two models' answers on the same rows."""

from typing import Any

import numpy as np
from scipy.special import bdtr

from headwise.data.labels import names_in
from headwise.metrics.calibration import Floats
from headwise.metrics.intervals import resamples
from headwise.runtime.codecs import Codec
from headwise.runtime.evaluation import Scored


def resampled_scores(codec: Codec, scored: Scored) -> Floats:
    """The headline metric on draws of the rows, which are the same draws for any model."""
    score = codec.weighted_headline(scored.examples.labels, scored.answers)
    return np.array([score(times) for times in resamples(len(scored.answers))])


def classes_worse(old: Scored, new: Scored) -> list[dict[str, Any]]:
    """Each label's examples that only one of the models finds, by a sign test."""
    counts: dict[str, list[int]] = {}  # examples, found by old, found by new, lost, gained
    for truth, *answers in zip(old.examples.labels, old.answers, new.answers, strict=True):
        for item in truth if isinstance(truth, tuple) else names_in(truth):
            was, now = (item == a or (isinstance(a, tuple) and item in a) for a in answers)
            tally = counts.setdefault(names_in((item,))[0], [0] * 5)
            tally[:] = np.add(tally, [1, was, now, was and not now, now and not was]).tolist()
    worse = [
        {
            "label": name,
            "rows": rows,
            "old_recall": was / rows,
            "new_recall": now / rows,
            "beyond_chance": bool(bdtr(gained, lost + gained, 0.5) < 0.05 / len(counts)),
        }
        for name, (rows, was, now, lost, gained) in counts.items()
        if now < was
    ]
    return sorted(worse, key=lambda c: (not c["beyond_chance"], c["new_recall"] - c["old_recall"]))
