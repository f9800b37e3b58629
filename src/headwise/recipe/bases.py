"""What training starts from: a checkpoint suited to the text, or random weights."""

from dataclasses import dataclass
from pathlib import Path

import torch

from headwise import console, nn
from headwise.data.language import other_script_share, unknown_language_share
from headwise.data.tokenizing import Tokenizer, learn_tokenizer
from headwise.errors import InputError
from headwise.hub import Checkpoint, open_checkpoint
from headwise.models.encoder import Dropouts, Encoder
from headwise.models.weights import fill, skeleton
from headwise.runtime.folder import is_model
from headwise.spec.model import HeadSpec, ModelSpec, preset
from headwise.spec.settings import Settings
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
    checkpoint: Checkpoint | None

    @property
    def name(self) -> str | None:
        """For the model folder, which holds no path."""
        if self.checkpoint is None:
            return None
        return (
            self.checkpoint.name
            if self.checkpoint.revision
            else self.checkpoint.folder.resolve().name
        )

    def classifier(self, classes: int, settings: Settings) -> Encoder:
        spec = self.spec.model_copy(update={"head": HeadSpec(outputs=classes)})
        dropouts = Dropouts(
            settings.dropout, settings.attention_dropout, settings.feed_forward_dropout
        )
        torch.manual_seed(settings.seed)
        if self.checkpoint is None:
            model = Encoder(spec, dropouts)
            nn.initialise(model, settings.init)
            return model.eval()
        head = {
            "head.out.weight": torch.zeros(classes, spec.encoder.width),
            "head.out.bias": torch.zeros(classes),
        }
        weights = self.checkpoint.weights(self.spec) | head
        return fill(skeleton(spec, dropouts), weights, self.checkpoint.name)


def _is_english(texts: list[str]) -> bool:
    if other_script_share(texts) >= _OTHER_SCRIPT_SHARE:
        return False
    english = open_checkpoint(ENGLISH[0]).tokenizer()
    return unknown_language_share(texts, english.knows) < _UNKNOWN_LANGUAGE_SHARE


def base_names(texts: list[str], settings: Settings) -> list[str]:
    """The checkpoints to try."""
    if settings.base is not None:
        if settings.base in ENGLISH and other_script_share(texts) >= _OTHER_SCRIPT_SHARE:
            console.warn(f"{settings.base} reads English only, and this text has other scripts.")
        return [settings.base]
    names = ENGLISH if _is_english(texts) else MULTILINGUAL
    names_to_try = list(names if settings.effort == "thorough" else names[:1])
    language = "English" if names is ENGLISH else "not all English"
    console.say(f"The text is {language}; starting from {' or '.join(names_to_try)}.")
    return names_to_try


def choose_bases(texts: list[str], settings: Settings) -> list[Base]:
    if settings.arch is not None:
        tokenizer = learn_tokenizer(texts, settings.vocab_size, settings.max_length)
        console.say(
            f"Training from scratch, with {tokenizer.vocab_size:,} tokens learned from the text."
        )
        spec = preset(settings.arch, tokenizer.vocab_size, settings.max_length)
        return [
            Base(spec.model_copy(update={"pooling": settings.pooling or "mean"}), tokenizer, None)
        ]
    return [_pretrained(name, settings) for name in base_names(texts, settings)]


def _pretrained(name: str, settings: Settings) -> Base:
    if is_model(Path(name)):
        raise InputError(f"--base takes a Hugging Face checkpoint, and {name} is a headwise model.")
    checkpoint = open_checkpoint(name)
    encoder = checkpoint.spec.encoder
    check_adaptable(encoder.layers, settings)
    pooling = settings.pooling or checkpoint.spec.pooling
    spec = ModelSpec(encoder=encoder, pooling=pooling, normalize=True)
    return Base(spec, checkpoint.tokenizer(settings.max_length), checkpoint)
