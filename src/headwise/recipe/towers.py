"""What the towers of a dual encoder start from."""

from dataclasses import replace

from headwise import console
from headwise.data.examples import Examples
from headwise.data.pictures import pictures_in
from headwise.data.scripts import spread_sample
from headwise.data.tokenizing import Framing
from headwise.data.vocabulary import learn_tokenizer
from headwise.errors import InputError
from headwise.hub import Checkpoint, open_checkpoint
from headwise.recipe import bases
from headwise.recipe.bases import Base, address_of
from headwise.sources import SavedModel, open_saved
from headwise.spec import architecture
from headwise.spec.model import ModelSpec
from headwise.spec.settings import Settings
from headwise.training import defaults
from headwise.training.adapters import check_adaptable

Stored = Checkpoint | SavedModel
_VOCABULARY_CHARACTERS = 40_000_000


def _open(name: str | None) -> Stored | None:
    return None if name is None else open_saved(name) or open_checkpoint(name)


def _text_tower(
    source: Stored | None, texts: list[str], arch: str | None, settings: Settings
) -> Base:
    window = architecture.window_of(arch, settings.max_length, defaults.WINDOW)
    if source is None:
        spec = architecture.from_scratch(arch or "small", "encoder", 1, window)
        spec = ModelSpec(encoder=spec.encoder, pooling=settings.pooling or "mean", normalize=True)
        sample = texts[:: sum(map(len, texts)) // _VOCABULARY_CHARACTERS + 1]
        return bases.from_nothing(
            spec, learn_tokenizer(sample, settings, "encoder", Framing(window, truncate=True))
        )
    bases.check_reads_text(start := source.spec, address_of(source))
    if arch:
        start = architecture.applied_to(start, arch, window)
    check_adaptable(start.encoder, settings)
    pooling = settings.pooling or ("last" if start.encoder.causal else start.pooling or "mean")
    spec = ModelSpec(
        encoder=start.encoder, pooling=pooling, projection=start.projection, normalize=True
    )
    tokenizer = source.tokenizer(Framing(min(window, spec.encoder.max_length), truncate=True))
    bases.check_characters(tokenizer, spread_sample(texts), "the texts")
    return Base(spec, tokenizer, source)


def _image_text_towers(
    rows: Examples, first: Stored | None, second: Stored | None, settings: Settings
) -> list[Base]:
    """Unless `--arch` is given, a tower that is not named is the pretrained default."""
    if settings.towers == "shared":
        raise InputError("Images and text cannot share a tower.")
    if first and not first.spec.encoder.image and not second:
        first, second = None, first
    own = replace(settings, base=address_of(first), max_length=None)
    saved = first if isinstance(first, SavedModel) else None
    (image,) = bases.image_bases(pictures_in(rows.texts), own, saved)
    kept = {"normalize": True, "projection": first.spec.projection if first else None}
    if second is None and settings.arch is None:
        second = _open(bases.base_names(rows.labels, replace(settings, base=None))[0])
    text = _text_tower(
        second, rows.labels, None if second else "tiny", replace(settings, pooling=None)
    )
    return [replace(image, spec=image.spec.model_copy(update=kept)), text]


def choose_towers(rows: Examples, paired: bool, settings: Settings) -> list[Base]:
    """One that reads both sides, or one for each."""
    first, second = _open(settings.base), _open(settings.second_base)
    second = second or (first.partner if first else None)
    if pictures_in(rows.texts[:1]):
        return _image_text_towers(rows, first, second, settings)
    if settings.image_size or settings.patch_size or settings.window_size or settings.augment:
        raise InputError("--image-size, --patch-size, --window-size and --augment are for images.")
    if settings.towers == "shared" and second:
        raise InputError("--towers shared cannot start from two towers.")
    if settings.towers != "separate" and not second:
        return [_text_tower(first, rows.texts + rows.labels * paired, settings.arch, settings)]
    if not paired:
        raise InputError("Separate towers need pairs, and these are single sentences.")
    if first is None and second:
        console.say("There is no --base, so the first tower starts from scratch.")
    sides = (first, rows.texts), (second or first, rows.labels)
    return [_text_tower(source, texts, settings.arch, settings) for source, texts in sides]
