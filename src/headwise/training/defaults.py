"""The values of the settings that follow from the data and the base."""

from collections.abc import Sequence
from dataclasses import replace

from headwise.data.examples import Rows
from headwise.errors import InputError
from headwise.spec.model import EncoderSpec
from headwise.spec.settings import PairMode, Settings, TaskName

THOROUGH_TIME_LIMIT = "55m"
IMAGE_TIME_LIMIT = "10m"
WINDOW = 256
_GENTLE_RATE = 1.5e-5
_TOKENS_IN_A_STEP = 4096
_FEWEST_STEPS_IN_AN_EPOCH = 30
# Times one over the root of the width. None is translation; a masked model stalls at such rates.
_MUON_RATES = {None: 0.11, "causal": 0.17}


def pair_mode(settings: Settings, task: TaskName) -> PairMode:
    return settings.pairs or ("apart" if task == "regress" else "joint")


def resolved(
    settings: Settings, encoder: EncoderSpec, lengths: Rows, novice: bool = False
) -> Settings:
    """With a value for each setting of fine-tuning. `lengths` are those of the training texts.
    A `novice` has read no more than its user gave it, if anything, and has much left to learn."""
    batch_size = min(max(round(_TOKENS_IN_A_STEP / lengths.mean()), 2), 32)
    if encoder.image:
        settings = _for_images(settings, encoder, len(lengths), novice)
    elif novice and settings.base and settings.optimizer is None:  # as it was pretrained
        rate = settings.learning_rate or float(f"{0.056 / encoder.width**0.5:.2g}")
        settings = replace(settings, optimizer="muon", learning_rate=rate)
    return replace(
        settings,
        batch_size=None if settings.batch_tokens else settings.batch_size or batch_size,
        epochs=settings.epochs or float(_epochs(settings, len(lengths) / batch_size, novice)),
        learning_rate=settings.learning_rate or _learning_rate(settings, encoder, novice),
    )


def _for_images(settings: Settings, encoder: EncoderSpec, rows: int, novice: bool) -> Settings:
    assert encoder.image
    thorough = 2 if settings.effort == "thorough" else 1
    if novice:
        optimizer = settings.optimizer or "muon"
        rate = float(f"{(0.034 if optimizer == 'muon' else 0.011) / encoder.width**0.5:.2g}")
        return replace(
            settings,
            optimizer=optimizer,
            learning_rate=settings.learning_rate or rate,
            epochs=settings.epochs or 30.0 * thorough,
            patience=settings.patience or 0,  # the gains come late, as the rate falls
            batch_size=settings.batch_size or min(max(rows // 16, 8), 64),
        )
    # DINOv2 loses its features at the rate that suits other models of its size.
    gentle = _GENTLE_RATE * (4 if settings.lora_rank else 1) if encoder.image.gains else None
    epochs = (5 if rows < 1000 else 3 if rows < 3000 else 2 if rows < 50_000 else 1) * thorough
    return replace(
        settings,
        learning_rate=settings.learning_rate or gentle,
        epochs=settings.epochs or float(epochs),
    )


def for_language(settings: Settings, encoder: EncoderSpec, tokens: int, novice: bool) -> Settings:
    """The same for pretraining and translation, on `tokens` of training text."""
    translating = settings.task == "translate"
    batch = _TOKENS_IN_A_STEP if novice and translating else 2048
    batch = min(batch, max(tokens // _FEWEST_STEPS_IN_AN_EPOCH, 128))
    optimizer = settings.optimizer or ("muon" if novice else "adamw")
    rate = 2 * _learning_rate(settings, encoder, False) if translating else 0.0
    if novice:
        rate = (
            0.025 if optimizer == "adamw" else _MUON_RATES.get(settings.objective, 0.07)
        ) / encoder.width**0.5
    epochs = {None: 16, "causal": 6}.get(settings.objective, 40) if novice else 3
    return replace(
        settings,
        batch_tokens=None if settings.batch_size else settings.batch_tokens or batch,
        optimizer=optimizer,
        epochs=settings.epochs or float(epochs),
        learning_rate=settings.learning_rate
        or float(f"{rate or _learning_rate(settings, encoder, False):.2g}"),
    )


def for_contrast(
    settings: Settings, encoders: Sequence[EncoderSpec], rows: int, novice: bool
) -> Settings:
    """Each row's batch holds its wrong matches, so batches are as large as still allows steps."""
    images, width = encoders[0].image is not None, max(encoder.width for encoder in encoders)
    optimizer = settings.optimizer or ("muon" if novice else "adamw")
    if novice:
        rate = float(f"{(0.034 if optimizer == 'muon' else 0.011) / width**0.5:.2g}")
    else:  # all of a pretrained space is worth keeping, and not only what one task needs of it
        gentle = [_GENTLE_RATE for encoder in encoders if encoder.image]
        rate = min(*gentle, *(_learning_rate(settings, e, False) / 4 for e in encoders), 1.0)
    usual = (64 if images else 256) if novice else 32 if images else 64
    size = None if settings.batch_tokens else settings.batch_size or min(usual, max(rows // 8, 8))
    if size == 1:
        raise InputError("--batch-size 1 leaves a row no wrong matches to learn from.")
    return replace(
        settings,
        batch_size=size,
        optimizer=optimizer,
        epochs=settings.epochs or (20.0 if novice else 3.0 if rows < 3000 else 1.0),
        learning_rate=settings.learning_rate or rate,
        dropout=(0.0 if images else 0.1) if settings.dropout is None else settings.dropout,
    )


def _epochs(settings: Settings, steps: float, novice: bool) -> int:
    """By the steps in one."""
    usual = 5 if steps < 47 else 3 if steps < 156 else 2 if steps < 3125 else 1
    return usual * (4 if novice else 1) * (2 if settings.effort == "thorough" else 1)


def _learning_rate(settings: Settings, encoder: EncoderSpec, novice: bool) -> float:
    """Larger models need gentler steps: 2e-4 for a six-layer MiniLM, and 5e-5 for BERT-base."""
    if novice:
        rate = 0.2 / encoder.width
    else:
        rate = min(2e-4 * (384 * 6) / (encoder.width * encoder.layers), 5e-4)
        rate *= 4 if settings.lora_rank else 1
    return float(f"{rate:.2g}")
