"""A model that gives labels, numbers or vectors, as users hold it, whatever runs it."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headwise import console
from headwise.data.batching import within_budget
from headwise.data.columns import label_columns
from headwise.data.examples import Examples, labelled
from headwise.data.labels import spelling_key
from headwise.data.pictures import are_pictures, pictures_in, sizes_of
from headwise.data.reading import CHUNK_ROWS, Options
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Tokens
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.runtime import abstention
from headwise.runtime.codecs import Prediction, codec_for
from headwise.runtime.folder import Card, Columns
from headwise.runtime.model import Chunk, Model, Names, as_names, if_present
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.running import Runner, check_finite, run_all, warn_of_cuts
from headwise.runtime.splits import SplitRecord

if TYPE_CHECKING:
    from headwise.runtime.embedding import Embedder
    from headwise.runtime.evaluation import Scored
    from headwise.runtime.naming import Labels

_CHARACTERS_AT_ONCE = 1_000_000


class Reading(NamedTuple):
    """What a model makes of some texts."""

    logits: Floats
    distances: Floats | None  # the strangeness of each text, if the model judges that
    moments: Floats | None  # the sums of the texts' vectors and of their squares, if it gives any


def _unanswered(result: Prediction) -> Prediction:
    """With the same keys, so that the row keeps its place in any file."""
    empty = {key: dict.fromkeys(v) if isinstance(v, dict) else None for key, v in result.items()}
    return empty | {"abstain": True, "abstain_reason": "unreadable"}


class Predictor(Model):
    def __init__(
        self,
        card: Card,
        tokenizer: Tokenizer,
        runner: Runner,
        splits: SplitRecord | None = None,
        prototypes: Prototypes | None = None,
    ) -> None:
        """The runner gives at least what `outputs_for(card)` says."""
        super().__init__(card, tokenizer, runner, splits)
        self.prototypes = None if card.abstention.distance_limit is None else prototypes
        self.codec = codec_for(card)
        self.partner: Predictor | None = None  # the second tower of a dual encoder

    def __repr__(self) -> str:
        if self.card.only_embeds:
            return f"<headwise {'dual encoder' if self.partner else 'embedding model'}>"
        return f"<headwise {self.codec.kind}{': ' * bool(self.labels)}{listing(self.labels)}>"

    @property
    def labels(self) -> list[Any]:
        return self.codec.labels

    def embed(self, data: Any, **options: Any) -> Floats:
        """A vector for each row of `data`, which is as for `predict`. `options` are the flags of
        `headwise embed`. One text gives one row."""
        return self._embedder(data, options).array(data, **options)

    def embed_to(self, data: Any, out: str | os.PathLike[str], **options: Any) -> int:
        """Stream them to a .npy or Parquet file, and return how many there were."""
        return self._embedder(data, options).predict_to(data, out, **options)

    def _embedder(self, data: Any, options: dict[str, Any]) -> "Embedder":
        """Takes its own out of `options`."""
        from headwise.runtime.embedding import Embedder
        from headwise.runtime.towers import tower_for

        tower = tower_for(self, data, options.pop("tower", None), options)
        return Embedder(tower, options.pop("whole", False), options.pop("prefix", None))

    def with_labels(self, labels: "Labels", template: str | None = None) -> "Predictor":
        """A classifier that gives each row the label whose name is nearest to it."""
        from headwise.runtime.embedding import Embedder
        from headwise.runtime.naming import ByNames, described

        if not self.card.only_embeds:
            raise InputError(f"{self.name} has its own labels. --labels is for one that embeds.")
        if (namer := self.partner or self).reads_images:
            raise InputError(f"{self.name} reads only images, so it cannot read a label's name.")
        texts = described(labels, template or ("a photo of a {}" if self.reads_images else "{}"))
        names = Embedder(namer).vectors([*texts.values()])
        card = self.card.model_copy(update={"labels": [*texts], "window_sharpness": 0.0})
        runner = ByNames(self.runner, names, card.similarity_scale)
        tokenizer = self.tokenizer if self.reads_images else self.tokenizer.reading_whole(True)
        return Predictor(card, tokenizer, runner, self.splits)

    def _naming(self, options: dict[str, Any]) -> "Predictor":
        """Takes `labels` and `template` out of `options`."""
        labels, template = options.pop("labels", None), options.pop("template", None)
        if labels is None and template is not None:
            raise InputError("--template goes with --labels.")
        return self if labels is None else self.with_labels(labels, template)

    def stream(self, data: Any, *, text: Names = None, **options: Any) -> Iterator[Chunk]:
        (model := self._naming(options)).check_head()
        return Model.stream(model, data, text=text, **options)

    def predict_to(self, data: Any, out: str | os.PathLike[str], **options: Any) -> int:
        return Model.predict_to(self._naming(options), data, out, **options)

    def logits(self, texts: Sequence[str]) -> Floats:
        """Uncalibrated outputs: a row for each text, or for each of a tagger's units."""
        return self.outputs(texts).logits

    def answers(self, texts: Sequence[str]) -> list[Any]:
        """In the form of labels. For probing the model, so without progress or warnings."""
        return self.codec.answers(self._run(texts, lambda done: None)[0].logits, texts)

    def judge(self, examples: Examples) -> "Scored":
        from headwise.runtime.evaluation import Scored

        return Scored.of(
            self.codec,
            examples,
            *self.outputs(examples.texts),
            self.foreign_scripts(examples.texts),
        )

    def evaluate(
        self,
        data: Any,
        *,
        text: Names = None,
        label: Names = None,
        train: Any = None,
        include_seen: bool = False,
        by: str | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the rows of `data` that neither trained nor chose this model.

        `train` is data for the baselines to learn from, since a model holds no rows. `by` is a
        column, or "file", whose groups are scored too. A model that only embeds is scored on
        pairs, or with `labels` as in `with_labels`.
        """
        from headwise.runtime.matching import matching_score
        from headwise.runtime.scoring import labelled_score

        if self.card.only_embeds and reading.get("labels") is None:
            if train is not None or by is not None:
                raise InputError("--train and --by are for labels; give those with --labels.")
            reading.pop("labels", None)
            template, named = reading.pop("template", None), as_names(text) + as_names(label)
            towers = self, self.partner or self
            return matching_score(towers, data, Options(**reading), named, template, include_seen)
        return labelled_score(
            self._naming(reading), data, text, label, train, include_seen, by, reading
        )

    def labelled(
        self, data: Any, *, text: Names = None, label: Names = None, **reading: Any
    ) -> tuple[Examples, Columns]:
        """The rows of `data` for this model's task, and the columns that they came from."""
        self.check_head()
        card, tables = self.card, self.tables(data, text, label, **reading)
        own = card.columns.label_columns if card.columns else []
        named = as_names(label) or if_present(own, tables[0])
        texts = self._text_columns(tables[0], as_names(text), named)
        labels = label_columns(tables[0], named, texts)
        console.say(
            f"Reading {self._what} from {listing(texts)} and labels from {listing(labels)}."
        )
        rows = labelled(tables, texts, labels, card.task, card.labels, self.reads_images)
        rows = rows.spelled_as(card.labels)
        self.check_readable(rows, columns := Columns.of(texts, labels))
        return rows, columns

    def check_readable(self, rows: Examples, columns: Columns) -> None:
        own, labels = self.card.columns, self.card.labels
        if are_pictures(rows.texts) != self.reads_images:
            raise InputError(f"The model reads {self._what}, and {listing(columns.text)} has none.")
        if own and len(own.text) != len(columns.text):
            raise InputError(
                f"The model reads {listing(own.text)}, and not {listing(columns.text)}."
            )
        if rows.name_counts and not {*map(spelling_key, rows.name_counts)} & {
            *map(spelling_key, labels)
        }:
            raise InputError(
                f"No label in {listing(columns.label_columns)} "
                f"({listing(sorted(rows.name_counts))}) "
                f"is one of the model's. {self.name} has {listing(labels)}."
            )

    def outputs(self, texts: Sequence[str]) -> Reading:
        with console.progress("Predicting") as advance:
            reading, cut = self._run(texts, lambda done: advance(done, len(texts), ""))
        warn_of_cuts(cut, len(texts), self.tokenizer.framing.max_length)
        return reading

    def vectors(self, outputs: Floats, tokens: Tokens) -> Floats | None:
        """One for each text, if the runner's `outputs` hold features."""
        features = outputs[:, len(self.codec.outputs) :]
        return tokens.window_runs.means(features) if features.size else None

    def read(self, outputs: Floats, tokens: Tokens) -> Reading:
        """From the runner's `outputs` for `tokens`."""
        check_finite(outputs)
        logits = self.codec.logits(outputs[:, : len(self.codec.outputs)].copy(), tokens)
        if (vectors := self.vectors(outputs, tokens)) is None:
            return Reading(logits, None, None)
        distances = self.prototypes.distances(vectors) if self.prototypes else None
        if distances is not None:
            distances = self.codec.strangeness(logits, distances)
        return Reading(logits, distances, np.stack([vectors.sum(0), np.square(vectors).sum(0)]))

    def results(self, reading: Reading, texts: Sequence[str]) -> list[Prediction]:
        results = self.codec.decode(reading.logits, texts)
        abstention.mark(
            results, reading.distances, self.card.abstention, self.foreign_scripts(texts)
        )
        for n, picture in enumerate(pictures_in(texts) if self.reads_images else ()):
            if picture.fault:
                results[n] = _unanswered(results[n])
        return results

    def _run(self, texts: Sequence[str], advance: Any) -> tuple[Reading, int]:
        """And how many texts were cut."""
        parts, cut = [Reading(np.empty((0, len(self.codec.outputs)), np.float32), None, None)], 0
        sizes = sizes_of(texts) * (1 + 15 * self.reads_images)  # so that progress shows
        for rows in within_budget(np.arange(len(texts)), sizes, _CHARACTERS_AT_ONCE, CHUNK_ROWS):
            tokens = self.tokenizer.encode(texts[rows[0] : rows[-1] + 1])
            parts.append(self.read(run_all(self.runner, tokens), tokens))
            cut += int(tokens.cut.sum())
            advance(int(rows[-1]) + 1)
        logits, distances, moments = (
            [part for part in each if part is not None] for each in zip(*parts, strict=True)
        )
        whole = Reading(
            np.concatenate(logits),
            np.concatenate(distances) if distances else None,
            np.sum(moments, axis=0) if moments else None,
        )
        return whole, cut

    def _answer(self, texts: Sequence[str], advance: Any) -> tuple[list[Prediction], int]:
        read, cut = self._run(texts, advance)
        return self.results(read, texts), cut

    def _example(self, text: str) -> Prediction:
        example = self.codec.example(text)
        abstention.mark([example], np.zeros(1), self.card.abstention)
        return example | {"abstain_reason": "blank"}
