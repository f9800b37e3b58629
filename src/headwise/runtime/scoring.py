"""The score of a model on a user's labelled file, beside its baselines."""

from typing import TYPE_CHECKING, Any

from headwise.data.columns import group_cells
from headwise.runtime.evaluation import apart_from, baseline_scores, scores_by, unseen_rows
from headwise.runtime.folder import Columns
from headwise.runtime.model import Names, as_names

if TYPE_CHECKING:
    from headwise.runtime.predictor import Predictor


def labelled_score(
    model: "Predictor",
    data: Any,
    text: Names,
    label: Names,
    train: Any,
    include_seen: bool,
    by: str | None,
    reading: dict[str, Any],
) -> dict[str, Any]:
    tables = model.tables(data, text, label, **reading)
    groups = None if by is None else group_cells(tables, by)
    own = model.card.columns or Columns.of(["text"], ["label"])
    needed = {*as_names(text), *as_names(label), *own.text, *own.label_columns}
    apart = {by or ""} - needed  # or it might be taken for the labels
    every, columns = model.labelled(
        [table.without(apart) for table in tables], text=text, label=label
    )
    rows, provenance = unseen_rows(every, model.splits, include_seen, model.knows_its_rows)
    learned = None
    if train is not None:
        learned = apart_from(model.labelled(train, text=text, label=label, **reading)[0], rows)
    scored, grouped = model.judge(rows), {}
    if groups is not None:
        each = [groups[number - 1] for number in rows.numbers]
        grouped = {"by": by, "groups": scores_by(each, scored, model.codec, model.tokenizer)}
    return {
        "rows": every.rows_read,
        **columns.model_dump(),
        **scored.score(model.codec),
        **grouped,
        **provenance,
        "baselines": baseline_scores(model.codec, [(learned, rows)]),
    }
