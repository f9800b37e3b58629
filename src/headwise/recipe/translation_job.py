"""One run of `train --task translate`, from pairs of texts to a saved and scored model."""

from typing import Any

import numpy as np

from headwise import console
from headwise.data.examples import Examples, fingerprint
from headwise.data.parallel import Parallel, read_parallel
from headwise.data.reading import Options
from headwise.data.sentences import sentences
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Windows
from headwise.errors import InputError, listing
from headwise.metrics.translation import copying_score, translation_score
from headwise.recipe import language, output
from headwise.recipe.bases import check_characters
from headwise.recipe.dataset import divide_pairs
from headwise.recipe.running import Request, Run
from headwise.recipe.translation_report import review_translator
from headwise.runtime.folder import Card, Columns, Generation
from headwise.runtime.generator import Generator
from headwise.runtime.splits import NO_SPLITS, SplitRecord
from headwise.sources import Source, open_saved
from headwise.spec.search import Search
from headwise.spec.settings import Settings
from headwise.tasks.translating import Pairs, Translating

_WINDOW, _BEAMS = 512, 4
_VOCABULARY_CHARACTERS = 40_000_000
_AUDIT_SECONDS_PER_PAIR = 3e-4


def read_sides(
    sources: tuple[Any, ...], settings: Settings
) -> tuple[Parallel, list[Examples | None]]:
    """The data, and the rows of each other source."""
    options = Options(settings.encoding, settings.sheet, settings.header)
    data = read_parallel(sources[0], options, settings.text, settings.label)
    count = console.plural(data.rows.rows_read, "pair")
    console.say(f"Read {count}: {data.sides}.")
    names = settings.text, settings.label, (data.text, data.label)
    return data, [s if s is None else read_parallel(s, options, *names).rows for s in sources[1:]]


def _encode(
    rows: Examples, tokenizer: Tokenizer, prefix: str, most: tuple[int, int], use: str
) -> tuple[Pairs, Examples]:
    """Without the pairs that are too long: cut, they would teach it to drop or invent text."""
    sides, (before, after) = [], tokenizer.around
    sources = [prefix + text.strip() for text in rows.texts]
    for reader, texts in ((tokenizer, sources), (tokenizer.for_targets(), rows.labels)):
        sides.append(Windows.of([before + ids + after for ids in reader.bare_ids(texts)]))
    fits = (sides[0].lengths <= most[0]) & (sides[1].lengths <= most[1])
    if not fits.all():
        problem = (
            f"{(~fits).sum():,} of the {len(rows):,} pairs that {use} have a side of more than "
            f"{most[0]:,} tokens (data rows {listing(rows.numbers[~fits].tolist(), 5)})"
        )
        remedy = "Divide them, or raise --max-length (with --base, add --arch local)."
        if fits.mean() < 0.5:
            raise InputError(f"{problem}. {remedy}")
        console.warn(f"{problem}, and are left out. {remedy}")
    kept = np.flatnonzero(fits)
    return (sides[0].windows(kept), sides[1].windows(kept)), rows.take(kept)


def _rules(first: Generation, train: Examples, targets: Windows, prefix: str) -> Generation:
    """The base's limits and penalties were for its own job."""
    sample = train.texts[:: len(train) // 2000 + 1]
    single = np.mean([len(sentences(text)) == 1 for text in sample]) >= 0.95
    longest = int(1.2 * np.quantile(targets.lengths, 0.999)) + 8
    search = Search(beams=_BEAMS, prefix=prefix or None)
    changes = {"by_sentence": bool(single), "usual_tokens": longest, "stops_early": False}
    return first.model_copy(update=changes | {"search": search, "prefixes": ()})


def train_translator(request: Request, run: Run) -> Generator:
    settings, out = run.settings, request.out
    data, given = read_sides(request.sources, settings)
    saved = open_saved(settings.base) if settings.base else None
    earlier = (saved.splits() if saved else None) or NO_SPLITS
    train, validation, test = divide_pairs(data.rows, given, settings, earlier)
    both = train.texts + train.labels
    stride = sum(map(len, both)) // _VOCABULARY_CHARACTERS + 1
    base = language.choose_base(settings, "encoder-decoder", _WINDOW, lambda: both[::stride])
    tokenizer, first = base.tokenizer, language.first_rules(base)
    if base.source:
        check_characters(tokenizer, train.texts, "the sources")
        check_characters(tokenizer.for_targets(), train.labels, "the targets")
    prefix = first.search.prefix or "" if settings.prefix is None else settings.prefix
    most = tokenizer.framing.max_length, base.spec.writer.max_length
    pairs, train = _encode(train, tokenizer, prefix, most, "train")
    held = _encode(validation, tokenizer, prefix, most, "validate")[0]
    model = language.language_model(base, settings).to(run.device)
    task = Translating(model, (pairs, held), train.numbers, first.start, settings.label_smoothing)
    fitting = language.Fitting(
        run, [language.Tower(base, model)], task, fingerprint([data.rows, *given])
    )
    searched = int(_BEAMS * len(test) * task.lengths.mean())
    auditing = 0 if settings.no_report else 2 + _AUDIT_SECONDS_PER_PAIR * len(data.rows)
    state = fitting.fit("Fine-tuning" if base.source else "Training", searched, 1 + auditing)

    splits = earlier + SplitRecord(train.hashes, validation.hashes, test.hashes)
    columns = Columns.of([data.text], [data.label])
    card = Card(
        task="translate",
        labels=[],
        columns=columns,
        origin=fitting.origin(splits),
        generation=_rules(first, train, pairs[1], prefix),
    )
    fitting.save(out, card, splits, "language_model")
    translator = Source(model, card, tokenizer, splits).generator()
    outputs, kind = translator.answers(test.texts), "test_file" if given[1] else "held_out_rows"
    report = {
        "rows": data.rows.rows_read,
        **columns.model_dump(),
        **translation_score(test.labels, outputs),
        "scored_on": kind if translator.knows_its_rows else "unchecked_rows",
        "baselines": copying_score(test.labels, test.texts),
        "base": base.name,
        "kept": "fine_tuned" if state.best_step else "base",
        "training": {
            "rows": len(train),
            "validation_rows": len(validation),
            **fitting.record(state),
        },
    }
    if report["intervals"]["bleu"][0] <= report["baselines"]["copy"]["bleu"]:
        console.warn(
            "This model may be no better than copying the source. It needs more pairs or time."
        )
    page = None
    if not settings.no_report:
        scored = translator, test, outputs
        page = review_translator(report, data.rows, given[1], scored, out.resolve().name)
    output.save_report(out, report, page)
    translator.report = report | {"seconds": run.elapsed()}
    return translator
