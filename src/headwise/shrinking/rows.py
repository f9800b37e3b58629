"""Which rows teach the students, and which judge them."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from headwise import console
from headwise.data.columns import may_hold_labels
from headwise.data.examples import Examples
from headwise.data.picture_columns import readable
from headwise.data.pictures import pictures_in
from headwise.data.splitting import hold_out
from headwise.data.twins import families
from headwise.errors import InputError
from headwise.runtime.predictor import Predictor
from headwise.runtime.splits import NO_SPLITS, SplitRecord
from headwise.spec.settings import Settings

FEWEST_GUARD_ROWS = 30
_WANTED_GUARD_ROWS, _MOST_HELD_OUT = 2000, 0.3


@dataclass(frozen=True)
class Division:
    taught: Examples  # a label is None where there was none
    guard: Examples
    labelled: bool  # otherwise the guard's labels are the original's answers
    test: Examples | None  # labelled rows that have chosen nothing
    record: SplitRecord  # of the original and of what is made from it


def _read(model: Predictor, data: Any, settings: Settings, labels: bool) -> Examples:
    reading = {"encoding": settings.encoding, "sheet": settings.sheet, "header": settings.header}
    tables = model.tables(data, settings.text, settings.label, **reading)
    found = [model.texts(table, settings.text) for table in tables]
    if labels and (settings.label or may_hold_labels(tables[0], found[0][1])):
        try:
            return model.labelled(tables, text=settings.text, label=settings.label)[0]
        except InputError as error:
            raise InputError(f"{error} Give a file without labels as --unlabelled.") from None
    texts = [text for texts, _ in found for text in texts if text.strip()]
    if pictures := pictures_in(texts):
        texts = list(compress(pictures, readable(pictures, tables[0].source)))
    if not texts:
        raise InputError(f"{tables[0].source} has no text.")
    console.say(f"Read {console.plural(len(texts), 'row')} without labels.")
    return Examples(texts, [None] * len(texts), np.arange(1, len(texts) + 1), len(texts))


def _held_from(rows: Examples, known: SplitRecord) -> Examples:
    """The original's validation rows, and some that it has never seen."""
    own = np.isin(rows.hashes, known.validation) & ~np.isin(rows.hashes, known.train)
    new = ~np.isin(rows.hashes, np.concatenate([known.train, known.held]))
    size = min(_WANTED_GUARD_ROWS - int(own.sum()), int(_MOST_HELD_OUT * new.sum()))
    if size > 0:
        kin = families(rows.texts).astype(np.uint64)
        places = np.flatnonzero(new & ~np.isin(kin, kin[~new]))
        if len(places):
            strata = rows.strata[places] if rows.labels[0] is not None else 0 * places
            own[places[hold_out(kin[places], strata, size, 0)[1]]] = True
    return rows.where(own)


def divide(model: Predictor, sources: tuple[Any, ...], settings: Settings) -> Division:
    """`sources` are the data, the validation data and unlabelled texts, or None for any."""
    data, validation, unlabelled = (
        None if source is None else _read(model, source, settings, labels)
        for source, labels in zip(sources, (True, True, False), strict=True)
    )
    known, given = model.splits or NO_SPLITS, [rows for rows in (data, unlabelled) if rows]
    guard = validation or _held_from(given[0], known)
    trained = np.isin(guard.hashes, known.train)
    if trained.any():
        count = console.plural(int(trained.sum()), "row")
        console.warn(f"Left out {count} of --validation that trained the model.")
    guard = guard.where(~trained)
    if len(guard) < FEWEST_GUARD_ROWS:
        raise InputError(
            f"The guard needs {FEWEST_GUARD_ROWS} rows that did not train the model, and has "
            f"{len(guard)}. A small file leaves none, since all of it trains. Give other rows with "
            "--validation, with or without labels, or give no data for int8 alone."
        )
    if not model.knows_its_rows:
        console.warn(
            "There is no record of the rows that trained this model, so some of the guard's may "
            "have. The guard is fair only on rows that did not; give those with --validation."
        )
    if not (labelled := guard.labels[0] is not None):
        console.say("The guard has no labels, so it counts each changed answer as a wrong one.")
        guard = replace(guard, labels=model.answers(guard.texts))

    every = sum(given, guard.take(np.empty(0, np.int64)))
    taught = every.where(~np.isin(every.hashes, np.concatenate([guard.hashes, known.held])))
    record = known + SplitRecord(taught.hashes, guard.hashes, NO_SPLITS.test)
    test = None
    if data and data.labels[0] is not None:
        test = data.where(np.isin(data.hashes, known.test) & ~np.isin(data.hashes, record.seen))
    console.say(f"{len(taught):,} rows teach, and {len(guard):,} judge.")
    return Division(taught, guard, labelled, test or None, record)
