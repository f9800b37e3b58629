"""The values of the settings that follow from the data and the base."""

from headwise.spec.model import EncoderSpec
from headwise.spec.settings import Settings

THOROUGH_TIME_LIMIT = "55m"


def epochs(settings: Settings, rows: int) -> float:
    if settings.epochs is not None:
        return settings.epochs
    usual = 5 if rows < 1500 else 3 if rows < 5000 else 2 if rows < 100_000 else 1
    if settings.arch is not None:
        usual *= 4
    return 2 * usual if settings.effort == "thorough" else usual


def learning_rate(settings: Settings, encoder: EncoderSpec) -> float:
    """Larger models need gentler steps: 2e-4 for a six-layer MiniLM, and 5e-5 for BERT-base."""
    if settings.learning_rate is not None:
        return settings.learning_rate
    if settings.arch is not None:
        rate = 0.2 / encoder.width
    else:
        rate = min(2e-4 * (384 * 6) / (encoder.width * encoder.layers), 5e-4)
        rate *= 4 if settings.lora_rank else 1
    return float(f"{rate:.2g}")
