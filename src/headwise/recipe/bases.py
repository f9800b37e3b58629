"""What training starts from: a checkpoint suited to the text, a headwise model, or nothing."""

from dataclasses import dataclass

import torch

from headwise import console, nn
from headwise.data.language import other_script_share, unknown_language_share
from headwise.data.texts import Pair
from headwise.data.tokenizing import Tokenizer, learn_tokenizer
from headwise.errors import InputError
from headwise.hub import Checkpoint, open_checkpoint
from headwise.models.encoder import Dropouts, Encoder
from headwise.models.weights import fill, skeleton
from headwise.runtime.saved import framing_for
from headwise.sources import TAGGER_WINDOW, SavedModel
from headwise.spec.model import HeadSpec, ModelSpec, preset
from headwise.spec.settings import Settings, TaskName
from headwise.training import defaults
from headwise.training.adapters import check_adaptable

# The default first; `--effort thorough` races them all.
ENGLISH = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "FacebookAI/roberta-base",
)
MULTILINGUAL = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    "FacebookAI/xlm-roberta-base",
)
_OTHER_SCRIPT_SHARE = 0.01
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
        """What `--base` takes, from any folder."""
        if isinstance(self.source, Checkpoint) and self.source.revision:
            return self.source.name
        return str(self.source.folder.resolve()) if self.source else None

    @property
    def name(self) -> str | None:
        """For the model folder, which holds no path."""
        folder = self.source.folder.resolve() if self.source else None
        return folder.name if folder and self.address == str(folder) else self.address

    def with_head(self, outputs: int, settings: Settings) -> Encoder:
        spec = self.spec.model_copy(update={"head": HeadSpec(outputs=outputs)})
        dropouts = Dropouts(
            settings.dropout, settings.attention_dropout, settings.feed_forward_dropout
        )
        torch.manual_seed(settings.seed)
        if self.source is None:
            model = Encoder(spec, dropouts)
            nn.initialise(model, settings.init)
            return model.eval()
        head = {
            "head.out.weight": torch.zeros(outputs, spec.feature_width),
            "head.out.bias": torch.zeros(outputs),
        }
        return fill(skeleton(spec, dropouts), self.source.weights(self.spec) | head, self.name)


def _is_english(texts: list[str]) -> bool:
    if other_script_share(texts) >= _OTHER_SCRIPT_SHARE:
        return False
    english = open_checkpoint(ENGLISH[0]).tokenizer()
    return unknown_language_share(texts, english.knows) < _UNKNOWN_LANGUAGE_SHARE


def base_names(texts: list[str], settings: Settings) -> list[str]:
    """The checkpoints to try."""
    if settings.base is not None:
        _warn_if_unreadable(settings.base, texts)
        return [settings.base]
    names = ENGLISH if _is_english(texts) else MULTILINGUAL
    names_to_try = list(names if settings.effort == "thorough" else names[:1])
    language = "English" if names is ENGLISH else "not all English"
    console.say(f"The text is {language}; starting from {' or '.join(names_to_try)}.")
    return names_to_try


def _warn_if_unreadable(base: str | None, texts: list[str]) -> None:
    if base in ENGLISH and other_script_share(texts) >= _OTHER_SCRIPT_SHARE:
        console.warn(f"{base} reads English only, and this text has other scripts.")


def choose_bases(
    texts: list[str], task: TaskName, settings: Settings, saved: SavedModel | None = None
) -> list[Base]:
    """`saved` is `--base`, where that is a headwise model."""
    if settings.pairs and not isinstance(texts[0], Pair):
        raise InputError("--pairs needs two texts in each row; name their columns with --text.")

    def spec_from(start: ModelSpec, normalize: bool) -> ModelSpec:
        check_adaptable(start.encoder.layers, settings)
        pairs = defaults.pair_mode(settings, task) if isinstance(texts[0], Pair) else "joint"
        pooling = None if task == "tag" else settings.pooling or start.pooling or "mean"
        centre = saved.spec.centre if saved else normalize and pairs == "joint"
        return ModelSpec(
            encoder=start.encoder, pooling=pooling, normalize=normalize, centre=centre, pairs=pairs
        )

    window = settings.max_length or (TAGGER_WINDOW if task == "tag" else defaults.WINDOW)
    if settings.arch is not None:
        sized = spec_from(preset(settings.arch, settings.vocab_size, window), normalize=False)
        framing = framing_for(sized, window, settings.truncate)
        tokenizer = learn_tokenizer(texts, settings.vocab_size, framing)
        console.say(
            f"Training from scratch, with {tokenizer.vocab_size:,} tokens learned from the text."
        )
        spec = spec_from(preset(settings.arch, tokenizer.vocab_size, window), normalize=False)
        return [Base(spec, tokenizer, None)]
    if saved and saved.manifest.origin:
        _warn_if_unreadable(saved.manifest.origin.base, texts)
    bases = []
    for source in [saved] if saved else map(open_checkpoint, base_names(texts, settings)):
        spec = spec_from(source.spec, normalize=saved is None or saved.spec.normalize)
        bases.append(
            Base(spec, source.tokenizer(framing_for(spec, window, settings.truncate)), source)
        )
    return bases
