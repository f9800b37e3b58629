"""A folder or a hub name, to a model. torch is imported only for one that needs it."""

from headwise.errors import InputError
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.runtime.saved import find_saved
from headwise.spec.settings import MixedPrecision


def load_predictor(name: str, device: str, threads: int | None) -> Predictor:
    return as_predictor(load_model(name, device, threads), name)


def as_predictor(model: Predictor | Generator, name: object) -> Predictor:
    if isinstance(model, Generator):
        raise InputError(f"{name} writes text, and this needs a model of labels, numbers or tags.")
    model.check_head()
    return model


def load_model(
    name: str, device: str, threads: int | None, precision: MixedPrecision = "off"
) -> Predictor | Generator:
    model = _opened(name, device, threads, precision)
    model.name = name
    return model


def _opened(
    name: str, device: str, threads: int | None, precision: MixedPrecision
) -> Predictor | Generator:
    if (saved := find_saved(name)) and saved.part.weights == "int8":
        from headwise.runtime.shrunk import open_shrunk

        if precision not in ("off", "auto"):
            raise InputError(f"{name} runs in int8, so --mixed-precision does not apply.")
        return open_shrunk(saved, device, threads)
    try:
        from headwise.models.device import choose_device, training_dtype
    except ModuleNotFoundError as error:
        raise InputError(
            f"{name} is not a shrunk model, so it needs {error.name}, which is not installed. "
            "Install all of headwise, or run `headwise shrink` on a machine that has it."
        ) from None
    from headwise.sources import open_source

    target, source = choose_device(device, threads), open_source(name)
    for tower in source.towers:
        tower.model.to(target)
    if not source.card.generation:
        return source.predictor(training_dtype(target, precision, source.model.spec.encoder))
    if precision not in ("off", "auto"):
        raise InputError(f"{name} writes text, and does so in fp32 or, once shrunk, in int8.")
    return source.generator()
