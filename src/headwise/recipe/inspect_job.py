"""One run of `inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from headwise import console
from headwise.data.columns import text_columns
from headwise.data.examples import read_texts
from headwise.data.patching import Patcher
from headwise.data.reading import Options, read_tables
from headwise.data.tokenizing import Framing, Tokenizer
from headwise.data.vocabulary import learn_tokenizer
from headwise.errors import InputError, listing
from headwise.hub import open_checkpoint
from headwise.models import profiling
from headwise.models.device import borrowed_torch
from headwise.models.encoder import Encoder
from headwise.recipe.bases import Base
from headwise.report.costs import PICTURES, draw_positions
from headwise.runtime.files import replacing
from headwise.runtime.machine import free_bytes
from headwise.sources import open_saved
from headwise.spec import architecture
from headwise.spec.model import EncoderSpec
from headwise.spec.parts import Full, Learned, Linformer
from headwise.spec.settings import Settings
from headwise.training.defaults import WINDOW
from headwise.training.memory import bytes_per_token

_LENGTHS = (128, 512, 2048)
_SAMPLED_TEXTS = 5000


def _texts(data: Any, settings: Settings) -> list[str]:
    names = tuple(settings.text or ())
    tables = read_tables(data, Options(settings.encoding, settings.sheet, settings.header, names))
    columns = text_columns(tables[0], settings.text)
    texts = [t for table in tables for t in read_texts(table, columns, "classify") if t.strip()]
    if not texts:
        raise InputError(f"{tables[0].source} has no text.")
    console.say(f"Reading text from {listing(columns)}.")
    return [texts[n] for n in np.random.default_rng(0).permutation(len(texts))[:_SAMPLED_TEXTS]]


def _longest(spec: EncoderSpec) -> int | None:
    """None if no weight depends on the length."""
    projected = any(isinstance(layer.mixer, Linformer) for layer in spec.pattern)
    return spec.max_length if projected or isinstance(spec.positions, Learned) else None


def _open(
    name: str | None, texts: list[str], length: int, settings: Settings
) -> tuple[Encoder, Any]:
    """And its tokenizer, if there are texts for it."""
    if name is None and architecture.is_for_images(settings.arch or ""):
        spec = architecture.for_images(settings.arch or "", 224, {})
        assert spec.encoder.image
        return Base(spec, Patcher(spec.encoder.image), None).model(settings), None
    arch, window = settings.arch, architecture.window_of(settings.arch, None, length)
    if name is None:
        spec = architecture.from_scratch(
            arch or "", "encoder", settings.vocab_size, max(window, length)
        )
        tokenizer = learn_tokenizer(texts, settings, "encoder", Framing(window))
        return Base(spec, tokenizer, None).model(settings), tokenizer
    source = open_saved(name) or open_checkpoint(name)
    if source.spec.encoder.image and (arch or texts):
        raise InputError(f"{name} reads images; --arch and --data are for a model of text.")
    if arch is None:
        return source.model(), source.tokenizer() if texts else None
    spec = architecture.applied_to(source.spec, arch, window).model_copy(update={"head": None})
    base = Base(spec, source.tokenizer(), source)
    return base.model(settings), base.tokenizer


def advice(
    spec: EncoderSpec, tokenizer: Tokenizer, texts: list[str], pretrained: bool
) -> dict[str, Any]:
    lengths = np.array(tokenizer.lengths(texts))
    median, usual, longest = (int(n) for n in np.quantile(lengths, [0.5, 0.95, 1], method="higher"))
    among = 2 * spec.layers * spec.heads * spec.width_of_head * usual
    share, limit = among / (among + spec.cost), spec.max_length if pretrained else None
    fits = limit is None or usual <= limit
    enough = fits and (usual <= 2 * WINDOW or share <= 0.25)
    window = 1 << max(usual - 1, 1).bit_length()
    verdict = f"Plain attention is enough: 95% of the texts have at most {usual:,} tokens"
    if usual <= WINDOW:
        verdict += "."
    elif enough:
        verdict += f". Training with --max-length {min(window, limit or window)} reads those whole."
    else:
        cause = (
            f"scores between tokens would be {share:.0%} of the work"
            if fits
            else f"the model reads {limit:,} at a time"
        )
        verdict = (
            f"Plain attention is not enough: one text in twenty has {usual:,} tokens or more, and "
            f"{cause}. By default a long text is read in windows, which serves if one passage "
            "decides. If distant passages must meet, train with --arch longformer "
            f"--max-length {window}"
            + ("." if pretrained else ", or hierarchical or performer in its place.")
        )
    if not enough and fits and not all(isinstance(layer.mixer, Full) for layer in spec.pattern):
        verdict = (
            f"Plain attention would not be enough for texts of {usual:,} tokens, and this "
            f"architecture avoids it. Train with --max-length {window}."
        )
    return {
        "texts": len(texts),
        "tokens": {"median": median, "95%": usual, "longest": longest},
        "attention_share": share,
        "plain_attention_is_enough": enough,
        "advice": verdict,
    }


def inspect_model(
    name: str | None,
    data: Any,
    lengths: Sequence[int] | None,
    plot: Path | None,
    overwrite: bool,
    settings: Settings,
) -> dict[str, Any]:
    if plot is not None and plot.suffix.lower() not in PICTURES:
        raise InputError(f"--plot must end in one of {' '.join(PICTURES)}.")
    if plot is not None and plot.exists() and not overwrite:
        raise InputError(f"{plot} exists. --overwrite replaces it.")
    texts = [] if data is None else _texts(data, settings)
    with borrowed_torch(settings.device, settings.threads) as device:
        model, tokenizer = _open(name, texts, max(lengths or _LENGTHS), settings)
        spec, measured = model.to(device).spec.encoder, []
        limit = min(filter(None, map(_longest, (spec, model.spec.writer))), default=None)
        if spec.image:
            if lengths or texts:
                raise InputError("An image has one length, so --length and --data do not apply.")
            lengths = [spec.max_length]
        if limit and max(lengths or [0]) > limit:
            raise InputError(f"The model has {limit:,} positions. --arch local gives it more.")
        for length in sorted({min(n, limit or n) for n in lengths or _LENGTHS}):
            if bytes_per_token(model.spec, length, 4)[False] * length > 3 * free_bytes():
                console.warn(f"{length:,} tokens would not fit in memory, and were not measured.")
                break
            console.say(f"Measuring {length:,} tokens.")
            measured.append({"tokens": length, **profiling.costs(model, length)})
        report: dict[str, Any] = {
            "spec": model.spec.model_dump(mode="json", exclude_none=True),
            "parameters": profiling.parameters_by_part(model),
            "lengths": measured,
            "device": str(device),
            "positions": profiling.position_picture(model),
        }
    if texts:
        report["data"] = advice(spec, tokenizer, texts, name is not None)
    if plot is not None:
        if report["positions"] is None:
            raise InputError("This model has no positions to plot.")
        plot.parent.mkdir(parents=True, exist_ok=True)
        with replacing(plot) as partial:
            draw_positions(report["positions"], partial, plot.suffix.lower()[1:])
    return report
