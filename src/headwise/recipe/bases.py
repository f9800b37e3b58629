"""What training starts from: a checkpoint suited to the text, a headwise model, or nothing."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from headwise import console, nn
from headwise.data.language import other_script_share, unknown_language_share
from headwise.data.patching import Patcher
from headwise.data.pictures import Picture, pictures_in
from headwise.data.texts import Pair
from headwise.data.tokenizing import Tokenizer
from headwise.data.vocabulary import learn_tokenizer
from headwise.errors import InputError, listing
from headwise.hub import Checkpoint, open_checkpoint
from headwise.hub.fetch import ALIASES
from headwise.models.building import Dropouts
from headwise.models.encoder import Encoder
from headwise.models.language import build
from headwise.models.weights import fill, lengthened, skeleton
from headwise.recipe.image_bases import IMAGE_BASES, at_working_size, new_image_model
from headwise.runtime.machine import free_bytes
from headwise.runtime.saved import framing_for
from headwise.sources import TAGGER_WINDOW, SavedModel
from headwise.spec import architecture
from headwise.spec.model import HeadSpec, ModelSpec
from headwise.spec.settings import Settings, TaskName
from headwise.training import defaults
from headwise.training.adapters import check_adaptable

# The default first; `--effort thorough` races them all.
ENGLISH = (
    ALIASES["english"],
    "sentence-transformers/all-mpnet-base-v2",
    "FacebookAI/roberta-base",
)
MULTILINGUAL = (
    ALIASES["multilingual"],
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    "FacebookAI/xlm-roberta-base",
)
_OTHER_SCRIPT_SHARE = 0.01
_MOST_UNKNOWN_SHARE = 0.1
_UNKNOWN_LANGUAGE_SHARE = 0.1


@dataclass(frozen=True)
class Base:
    spec: ModelSpec  # without a head
    tokenizer: Tokenizer
    source: Checkpoint | SavedModel | None

    @property
    def revision(self) -> str | None:
        if isinstance(self.source, SavedModel):
            return self.source.part_folder.name
        return self.source.revision if self.source else None

    @property
    def address(self) -> str | None:
        return address_of(self.source)

    @property
    def name(self) -> str | None:
        """For the model folder, which holds no path."""
        folder = self.source.folder.resolve() if self.source else None
        return folder.name if folder and self.address == str(folder) else self.address

    @property
    def is_novice(self) -> bool:
        return _is_novice(self.source)

    @property
    def lineage(self) -> dict[str, Any]:
        """Fields of `Origin`."""
        earlier = self.source.manifest.origin if isinstance(self.source, SavedModel) else None
        own = self.source is None or bool(earlier and earlier.from_scratch)
        return {"base": self.name, "revision": self.revision, "from_scratch": own}

    def identity(self, settings: Settings) -> list[str | None]:
        """What a resumed run must find again."""
        edited = settings.arch is not None and architecture.is_file(settings.arch)
        shape = hashlib.sha256(self.spec.model_dump_json(exclude_defaults=True).encode())
        return [self.name, self.revision, *[shape.hexdigest()[:12]] * edited]

    def weights(self) -> dict[str, torch.Tensor]:
        assert self.source
        body = self.source.spec.encoder
        stored = self.source.weights(self.spec.model_copy(update={"encoder": body}))
        return lengthened(stored, self.spec.encoder)

    def model(self, settings: Settings, head: HeadSpec | None = None) -> Encoder:
        spec = self.spec.model_copy(update={"head": head})
        dropouts = Dropouts.of(settings, spec.encoder.image is not None)
        count = (
            sum(weight.numel() for weight in skeleton(spec).parameters()) if settings.arch else 0
        )
        if 4 * count > free_bytes():
            raise InputError(
                f"--arch {settings.arch} has {count:,} parameters, too many for the memory."
            )
        torch.manual_seed(settings.seed)
        if self.source is None:
            model = build(spec, dropouts)
            # A deviation of 0.02 is too little for Swin's narrow first stage.
            staged = spec.encoder.image and spec.encoder.image.stages
            nn.initialise(model, settings.init or ("xavier" if staged else "normal"))
            return model.eval()
        weights = self.weights()
        if head is not None:
            weights["head.out.weight"] = torch.zeros(head.outputs, spec.feature_width)
            weights["head.out.bias"] = torch.zeros(head.outputs)
        return fill(skeleton(spec, dropouts), weights, self.name)

    def with_head(self, outputs: int, settings: Settings) -> Encoder:
        return self.model(settings, HeadSpec(outputs=outputs))


def address_of(source: Checkpoint | SavedModel | None) -> str | None:
    """What `--base` takes, from any folder."""
    if isinstance(source, Checkpoint) and source.revision:
        return source.name
    return str(source.folder.resolve()) if source else None


def _is_novice(source: Checkpoint | SavedModel | None) -> bool:
    """Whether it is new, or was only pretrained, from scratch, by headwise."""
    if not isinstance(source, SavedModel):
        return source is None
    origin = source.manifest.origin
    return source.manifest.columns is None and origin is not None and origin.from_scratch


def warn_if_capped(spec: ModelSpec, settings: Settings) -> None:
    if (settings.max_length or 0) > (most := spec.encoder.max_length):
        console.warn(f"The base reads {most:,} tokens at a time. With --arch local, it reads more.")


def _is_english(texts: list[str]) -> bool:
    if other_script_share(texts) >= _OTHER_SCRIPT_SHARE:
        return False
    english = open_checkpoint(ENGLISH[0]).tokenizer()
    return unknown_language_share(texts, english.knows) < _UNKNOWN_LANGUAGE_SHARE


def base_names(texts: list[str], settings: Settings) -> list[str]:
    """The checkpoints to try."""
    if (named := settings.base) is not None:
        _warn_if_unreadable(ALIASES.get(named, named), texts)
        if named not in ALIASES or Path(named).is_dir():
            return [named]
    names = ENGLISH if (named == "english" if named else _is_english(texts)) else MULTILINGUAL
    names_to_try = list(names if settings.effort == "thorough" else names[:1])
    language = "English" if names is ENGLISH else "not all English"
    lead = "Starting" if named else f"The text is {language}; starting"
    console.say(f"{lead} from {' or '.join(names_to_try)}.")
    return names_to_try


def _warn_if_unreadable(base: str | None, texts: list[str]) -> None:
    if base in ENGLISH and other_script_share(texts) >= _OTHER_SCRIPT_SHARE:
        console.warn(f"{base} reads English only, and this text has other scripts.")


def check_characters(tokenizer: Tokenizer, texts: list[str], where: str) -> None:
    if lacking := tokenizer.unknown_characters(texts):
        problem = (
            f"The base's vocabulary lacks characters that occur {lacking.total():,} times in "
            f"{where}: {listing((c for c, _ in lacking.most_common()), 12)}. It can neither read "
            "nor write them. Choose another --base, or leave it out to learn a vocabulary."
        )
        if lacking.total() > _MOST_UNKNOWN_SHARE * sum(map(len, texts)):
            raise InputError(problem)
        console.warn(problem)


def choose_bases(
    texts: list[str], task: TaskName, settings: Settings, saved: SavedModel | None = None
) -> list[Base]:
    """`saved` is `--base`, where that is a headwise model."""
    if pictures := pictures_in(texts):
        return image_bases(pictures, settings, saved)
    if settings.image_size or settings.patch_size or settings.window_size:
        raise InputError("--image-size, --patch-size and --window-size are for images.")
    if settings.pairs and not isinstance(texts[0], Pair):
        raise InputError("--pairs needs two texts in each row; name their columns with --text.")

    trained = saved.spec if saved and saved.spec.head else None

    def spec_from(start: ModelSpec, normalize: bool) -> ModelSpec:
        check_adaptable(start.encoder, settings)
        pairs = defaults.pair_mode(settings, task) if isinstance(texts[0], Pair) else "joint"
        pooling = None if task == "tag" else settings.pooling or start.pooling or "mean"
        centre = trained.centre if trained else normalize and pairs == "joint"
        if pooling == "first" and start.encoder.causal:
            raise InputError(
                "--pooling first cannot serve a causal model: that token sees no other."
            )
        return ModelSpec(
            encoder=start.encoder, pooling=pooling, normalize=normalize, centre=centre, pairs=pairs
        )

    usual = TAGGER_WINDOW if task == "tag" else defaults.WINDOW
    window = architecture.window_of(settings.arch, settings.max_length, usual)
    if settings.arch and settings.from_scratch:
        sized = spec_from(architecture.from_scratch(settings.arch, "encoder", 1, window), False)
        framing = framing_for(sized, window, settings.truncate)
        tokenizer = learn_tokenizer(texts, settings, "encoder", framing)
        return [from_nothing(sized, tokenizer)]
    if saved and saved.manifest.origin:
        _warn_if_unreadable(saved.manifest.origin.base, texts)
    bases = []
    for source in [saved] if saved else map(open_checkpoint, base_names(texts, settings)):
        source = source.partner if source.partner and source.spec.encoder.image else source
        check_reads_text(start := source.spec, settings.base)
        if settings.arch:
            start = architecture.applied_to(start, settings.arch, window)
        spec = spec_from(start, trained.normalize if trained else not _is_novice(source))
        warn_if_capped(spec, settings)
        bases.append(
            Base(spec, source.tokenizer(framing_for(spec, window, settings.truncate)), source)
        )
    return bases


def check_reads_text(spec: ModelSpec, name: str | None) -> None:
    if spec.encoder.image:
        raise InputError(f"{name} reads images, and the data holds text.")


def image_bases(
    pictures: list[Picture], settings: Settings, saved: SavedModel | None
) -> list[Base]:
    def base(start: ModelSpec, source: Checkpoint | SavedModel | None) -> Base:
        check_adaptable(start.encoder, settings)
        spec = ModelSpec(encoder=start.encoder, pooling=settings.pooling or start.pooling)
        assert spec.encoder.image
        return Base(spec, Patcher(spec.encoder.image), source)

    if settings.max_length or settings.truncate or settings.pairs:
        raise InputError("--max-length, --truncate and --pairs are for text; see --image-size.")
    if settings.from_scratch:
        return [base(new_image_model(pictures, settings), None)]
    usual = IMAGE_BASES if settings.effort == "thorough" else IMAGE_BASES[:1]
    bases = []
    for name in [settings.base] if settings.base else usual:
        source = saved or open_checkpoint(name)
        if source.spec.encoder.image is None:
            raise InputError(f"{name} reads text, and the data holds images.")
        bases.append(base(at_working_size(source.spec, pictures, settings, bool(saved)), source))
        image = bases[-1].tokenizer.image
        assert image
        console.say(f"Starting from {name}, on images of {image.size} pixels.")
    return bases


def from_nothing(spec: ModelSpec, tokenizer: Tokenizer) -> Base:
    """`spec` is given the size of the vocabulary."""
    size = tokenizer.vocab_size
    console.say(f"Training from scratch, with {size:,} tokens learned from the text.")
    sides = {name: side for name in ("encoder", "decoder") if (side := getattr(spec, name))}
    sized = {name: side.model_copy(update={"vocab_size": size}) for name, side in sides.items()}
    return Base(spec.model_copy(update=sized), tokenizer, None)
