"""Made-up inputs with their outputs, which show at load whether this machine computes right.

Some int8 kernels saturate on some processors, and then give wrong answers without any error.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from headwise.data.patching import Patcher
from headwise.data.pictures import Picture
from headwise.data.pixels import Pixels
from headwise.data.texts import pair
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Windows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.spec.images import ImageSpec

Run = Callable[[Windows], Floats]
TEXTS = ("Where is the order from 3 May?", "Anna loved it!", "not good at all", "今天很好")
_BLOTS = (np.arange(2 * 8 * 8 * 3) ** 2 % 251).astype(np.uint8).reshape(2, 8, 8, 3)
# Rounding differs between processors, and can move the outputs as far as int8 itself did.
_TIMES_OWN_ERROR, _LEAST_ALLOWED = 3.0, 0.02


def _error(outputs: Floats, exact: Floats) -> float:
    return float(np.linalg.norm(outputs - exact) / np.linalg.norm(exact))


def _pictures(pixels: Pixels) -> list[str]:
    return [Picture.of("probe", Image.fromarray(each)) for each in pixels]


def made_up(tokenizer: Tokenizer) -> list[str]:
    """Inputs that this model can read."""
    if tokenizer.image:
        return _pictures(_BLOTS)
    return [pair(text, TEXTS[0]) if tokenizer.framing.pairs_apart else text for text in TEXTS]


def write_probes(path: Path, tokenizer: Tokenizer, exact: Run, shrunk: Run) -> None:
    """`exact` is the model before int8."""
    tokens = tokenizer.encode(made_up(tokenizer))
    outputs = exact(tokens)
    allowed = max(_TIMES_OWN_ERROR * _error(shrunk(tokens), outputs), _LEAST_ALLOWED)
    inputs: dict[str, Any] = {"ids": tokens.ids, "lengths": tokens.lengths, "firsts": tokens.firsts}
    if tokenizer.image:
        inputs = {"pixels": _BLOTS}
    path.write_bytes(save({**inputs, "outputs": outputs, "allowed": np.array([allowed])}))


def check_probes(path: Path, shrunk: Run, image: ImageSpec | None = None) -> None:
    try:
        stored = load_file(path)
        if image:
            inputs: Windows = Patcher(image).encode(_pictures(stored["pixels"]))
        else:
            inputs = Windows(stored["ids"], stored["lengths"], stored["firsts"])
        exact, (allowed,) = stored["outputs"], stored["allowed"]
    except (OSError, SafetensorError, KeyError) as cause:
        raise InputError(f"{path} is damaged: {cause}") from None
    if not (error := _error(shrunk(inputs), exact)) <= allowed:
        raise InputError(
            f"{path.parent} gives wrong outputs here: its probes are off by {error:.0%}, and "
            f"rounding explains {allowed:.0%}. An int8 kernel of this runtime is faulty: try "
            "--device cpu or another onnxruntime."
        )
