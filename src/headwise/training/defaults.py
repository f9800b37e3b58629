"""The values of the settings that follow from the data and the base."""

from dataclasses import replace

from headwise.data.examples import Rows
from headwise.spec.model import EncoderSpec
from headwise.spec.settings import PairMode, Settings, TaskName

THOROUGH_TIME_LIMIT = "55m"
WINDOW = 256
_TOKENS_IN_A_STEP = 4096


def pair_mode(settings: Settings, task: TaskName) -> PairMode:
    return settings.pairs or ("apart" if task == "regress" else "joint")


def resolved(settings: Settings, encoder: EncoderSpec, lengths: Rows) -> Settings:
    """With a value for each setting of fine-tuning. `lengths` are those of the training texts."""
    batch_size = min(max(round(_TOKENS_IN_A_STEP / lengths.mean()), 2), 32)
    return replace(
        settings,
        batch_size=settings.batch_size or batch_size,
        epochs=settings.epochs or float(_epochs(settings, len(lengths) / batch_size)),
        learning_rate=settings.learning_rate or _learning_rate(settings, encoder),
    )


def _epochs(settings: Settings, steps: float) -> int:
    """By the steps in one."""
    usual = 5 if steps < 47 else 3 if steps < 156 else 2 if steps < 3125 else 1
    if settings.arch is not None:
        usual *= 4
    return 2 * usual if settings.effort == "thorough" else usual


def _learning_rate(settings: Settings, encoder: EncoderSpec) -> float:
    """Larger models need gentler steps: 2e-4 for a six-layer MiniLM, and 5e-5 for BERT-base."""
    if settings.arch is not None:
        rate = 0.2 / encoder.width
    else:
        rate = min(2e-4 * (384 * 6) / (encoder.width * encoder.layers), 5e-4)
        rate *= 4 if settings.lora_rank else 1
    return float(f"{rate:.2g}")
