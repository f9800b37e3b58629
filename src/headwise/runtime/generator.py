"""A model that writes text, as users hold it, whatever runs it."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, NoReturn, Self

import numpy as np

from headwise import console
from headwise.data.corpus import Corpus
from headwise.data.examples import Examples
from headwise.data.reading import Options, is_gzipped, is_plain
from headwise.data.sentences import rejoined
from headwise.data.table import Table
from headwise.data.tokenizing import Tokenizer
from headwise.data.writing import Chunks
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.runtime import prompts
from headwise.runtime.codecs import Prediction
from headwise.runtime.decoding import Decoder, surprise
from headwise.runtime.folder import Card, Columns
from headwise.runtime.model import Model, Names, as_names, check_replaceable
from headwise.runtime.running import run_all
from headwise.runtime.searching import Output, Searcher, put_off
from headwise.runtime.splits import SplitRecord
from headwise.spec.config import checked
from headwise.spec.search import Search

_READING = {"encoding", "sheet", "header", "shard"}
_TEXTS_AT_ONCE = 1024
_SCORED_CONTEXT = 256


def _merged(own: Search, given: Mapping[str, Any]) -> Search:
    """Asking for sampling or for beams overrules a model that does the other by default."""
    asked = {k: v for k, v in asdict(checked(Search, given)).items() if v is not None}
    if asked.keys() & {"top_k", "top_p"}:
        asked.setdefault("temperature", own.temperature or 1.0)
    if asked.get("temperature") and asked.setdefault("beams", 1) > 1:
        raise InputError("--beams searches and --temperature, --top-k and --top-p sample; choose.")
    if "beams" in asked:
        asked.setdefault("temperature", 0.0)
    if asked.get("min_new_tokens", 0) > asked.get("max_new_tokens", math.inf):
        raise InputError("--min-new-tokens is more than --max-new-tokens.")
    return replace(own, **asked)


class Generator(Model):
    """In its methods, `options` are the fields of `Search`, and those for reading a file."""

    runner: Searcher

    def __init__(
        self, card: Card, tokenizer: Tokenizer, decoder: Decoder, splits: SplitRecord | None = None
    ) -> None:
        assert card.generation
        super().__init__(card, tokenizer, Searcher(decoder, card.generation), splits)
        self.rules, self.translates = card.generation, card.task == "translate"
        self._unknown = tokenizer.special("<unk>", "[UNK]")
        self.labels: list[Any] = []

    def __repr__(self) -> str:
        return f"<headwise {'translator' if self.translates else 'language model'}>"

    def with_search(self, **options: Any) -> Self:
        """The same weights, searched in another way."""
        other = copy(self)
        other.rules = self.rules.model_copy(update={"search": _merged(self.rules.search, options)})
        other.runner = Searcher(self.runner.decoder, other.rules)
        return other

    def _taking(self, options: dict[str, Any]) -> Self:
        """Takes all out of `options` but those for reading a file."""
        return self.with_search(**{key: options.pop(key) for key in options.keys() - _READING})

    def generate(self, data: Any, **options: Any) -> list[str]:
        """What it writes for each row of a file, table or list of texts, or for one text."""
        return [row["prediction"] for row in self.predict(data, **options)]

    def embed(self, *args: Any, **options: Any) -> NoReturn:
        raise InputError(f"{self.name} writes text, and gives no vectors.")

    embed_to = embed

    def with_labels(self, *args: Any, **options: Any) -> NoReturn:
        raise InputError(f"--labels is for a model that embeds, and {self.name} writes text.")

    def stream(self, data: Any, *, text: Names = None, **options: Any) -> Iterator[Any]:
        return Model.stream(self._taking(options), data, text=text, **options)

    def write(self, text: str, **options: Any) -> Iterator[str]:
        """The output for one text, piece by piece as it is found."""
        return next(self.write_each([text], **options))

    def write_each(self, texts: Iterable[str], **options: Any) -> Iterator[Iterator[str]]:
        return map(self.with_search(**options)._pieces, texts)

    def _pieces(self, text: str) -> Iterator[str]:
        if not isinstance(text, str):
            raise InputError("`write` takes one text. `generate` takes several.")
        given, shown, outputs = self.encode([text]), "", list[Output]()
        self._warn_of_losses(given, [text])
        for prompt in given.rows() if len(given.lengths) else ():
            outputs.append(self.runner.begin(prompt))
            for _ in self.runner.write(outputs[-1:]):
                # A character may be waiting for the rest of its bytes.
                settled = self._text(outputs, given.gaps[0]).rstrip("\ufffd").rstrip(" ")
                if len(settled) > len(shown):
                    yield settled[len(shown) :]
                    shown = settled
        if rest := self._text(outputs, given.gaps[0])[len(shown) :]:
            yield rest
        if self.translates and not all(output.ended for output in outputs):
            console.end_line()
            self._warn_of_cuts(1, 1)

    def encode(self, texts: Sequence[str]) -> prompts.Prompts:
        frame = prompts.sources if self.translates else prompts.beginnings
        return frame(texts, self.tokenizer, self.rules)

    def results(self, given: prompts.Prompts, found: Iterable[Any]) -> list[Prediction]:
        """From the runner's outputs for `given`."""
        every, results = iter(found), []
        for gaps in given.gaps:
            outputs: list[Output] = list(islice(every, len(gaps)))
            total = sum(output.log_probability for output in outputs)
            count = sum(len(output.tokens) + output.ended for output in outputs)
            result = {
                "prediction": self._text(outputs, gaps),
                "confidence": round(math.exp(total / count), 6) if count else 0.0,
                "scores": None,
                "complete": all(output.ended for output in outputs),
            }
            unread = any(self._unknown in output.prompt for output in outputs)
            reason = "unknown_characters" if unread else None if gaps else "blank"
            results.append(result | {"abstain": reason is not None, "abstain_reason": reason})
        return results

    def _text(self, outputs: Sequence[Output], gaps: Sequence[str]) -> str:
        parts: list[str] = []
        for output, gap in zip(outputs, gaps, strict=False):
            piece = self.tokenizer.decode(output.tokens)
            if piece := piece.strip() if self.translates else piece:
                parts += [rejoined(parts[-1], gap, piece), piece] if parts else [piece]
        return "".join(parts)

    def answers(self, texts: Sequence[str]) -> list[str]:
        with console.progress("Writing") as advance:
            results, cut = self._answer(texts, lambda done: advance(done, len(texts), ""))
        self._warn_of_cuts(cut, len(texts))
        return [result["prediction"] for result in results]

    def evaluate(
        self,
        data: Any,
        *,
        text: Names = None,
        label: Names = None,
        include_seen: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """BLEU and chrF on the pairs that neither trained nor chose it; or else its perplexity."""
        from headwise.metrics.translation import copying_score, translation_score
        from headwise.runtime.evaluation import unseen_rows

        for name in ("train", "by", "labels", "template"):
            if options.pop(name, None) is not None:
                raise InputError(f"--{name} is for a model of labels, and this one writes text.")
        model = self._taking(options)
        if not self.translates:
            return perplexity_score(*self.losses(Corpus(data, Options(**options), as_names(text))))
        every, columns = self.labelled(data, text=text, label=label, **options)
        rows, provenance = unseen_rows(every, self.splits, include_seen, self.knows_its_rows)
        return {
            "rows": every.rows_read,
            **columns.model_dump(),
            **translation_score(rows.labels, model.answers(rows.texts)),
            **provenance,
            "baselines": copying_score(rows.labels, rows.texts),
        }

    def labelled(
        self, data: Any, *, text: Names = None, label: Names = None, **reading: Any
    ) -> tuple[Examples, Columns]:
        from headwise.data.parallel import read_parallel

        own = self.card.columns
        usual = (own.text[0], own.label_columns[0]) if own else None
        found = read_parallel(data, Options(**reading), as_names(text), as_names(label), usual)
        console.say(f"Reading {found.sides}.")
        return found.rows, Columns.of([found.text], [found.label])

    def losses(self, corpus: Corpus, most_tokens: int | None = None) -> tuple[Floats, int]:
        """A causal model's mean loss on each window of a corpus, and the tokens in a window."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            stream = corpus.tokens(self.tokenizer, self.rules.end, Path(folder, "ids"))[0]
            stream = stream[-(most_tokens or len(stream)) :]
            size = min(self.tokenizer.framing.max_length, _SCORED_CONTEXT, len(stream) - 1)
            windows = np.lib.stride_tricks.sliding_window_view(stream, size + 1)[::size]
            return surprise(self.runner.decoder, self.rules, windows), size

    def _answer(
        self, texts: Sequence[str], advance: Callable[[int], None]
    ) -> tuple[list[Prediction], int]:
        results: list[Prediction] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            given = self.encode(some := texts[start : start + _TEXTS_AT_ONCE])
            self._warn_of_losses(given, some)
            found: Any = run_all(self.runner.at_first(given), given) if len(given.lengths) else []
            if len(late := put_off(found)):
                found[late] = run_all(self.runner, given.windows(late))
            results += self.results(given, found)
            advance(len(results))
        return results, sum(not result["complete"] for result in results)

    def _example(self, text: str) -> Prediction:
        return self.results(prompts.sources([""], self.tokenizer, self.rules), [])[0]

    def _warn_of_losses(self, given: prompts.Prompts, texts: Sequence[str]) -> None:
        if self._unknown is not None and (given.ids == self._unknown).any():
            lacking = listing(self.tokenizer.unknown_characters(texts), 12)
            console.warn(f"The model's vocabulary lacks {lacking}, so it cannot read them.")
        if count := given.cut:
            most, which = self.tokenizer.framing.max_length, console.plural(count, "prompt")
            console.warn(f"The model sees only the last {most:,} tokens of {which}.")

    def _warn_of_cuts(self, cut: int, rows: int) -> None:
        if cut and self.translates:
            console.warn(
                f"{cut:,} of {console.plural(rows, 'output')} reached the limit on tokens before "
                "ending. --max-new-tokens raises it, and --no-repeat 4 breaks a loop."
            )

    def _options(self, text: Names, label: Names, reading: dict[str, Any]) -> Options:
        reading = {key: value for key, value in reading.items() if key in _READING}
        is_table = bool(text or reading.get("header"))
        return replace(super()._options(text, label, reading), lines=not is_table)

    def source_of(self, data: Any) -> Path | Table:
        is_file = isinstance(data, str) and " " not in data and "." in data and len(data) < 250
        return Path(data) if is_file and Path(data).is_file() else super().source_of(data)

    def _check_output(self, out: Path, source: Path | Table, options: Options, force: bool) -> None:
        if _is_lines(out):
            if out.is_file() and out.stat().st_size and not force:  # it might be the references
                raise InputError(f"{out} exists. --overwrite replaces it.")
            check_replaceable(out, force)
        else:
            super()._check_output(out, source, options, force)

    def _write(self, file: IO[bytes], out: Path, chunks: Chunks, first: str) -> None:
        if not _is_lines(out):
            return super()._write(file, out, chunks, first)
        for _, results in chunks:  # one line each, so that the file stays aligned
            file.writelines(f"{' '.join(r['prediction'].splitlines())}\n".encode() for r in results)
        return None


def _is_lines(out: Path) -> bool:
    return is_plain(out) and not is_gzipped(out)


def perplexity_score(losses: Floats, context: int) -> dict[str, Any]:
    mean, error = float(losses.mean()), float(1.96 * losses.std() / math.sqrt(len(losses)))
    return {
        "task": "generate",
        "scored_tokens": len(losses) * context,
        "context": context,
        "metrics": {"perplexity": math.exp(mean), "loss": mean},
        "intervals": {"perplexity": [math.exp(mean - error), math.exp(mean + error)]},
    }
