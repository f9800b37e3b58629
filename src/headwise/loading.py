"""A folder or a hub name, to a model. torch is imported only for one that needs it."""

from headwise.errors import InputError
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.runtime.saved import find_saved


def load_predictor(name: str, device: str, threads: int | None) -> Predictor:
    return as_predictor(load_model(name, device, threads), name)


def as_predictor(model: Predictor | Generator, name: object) -> Predictor:
    if isinstance(model, Generator):
        raise InputError(f"{name} writes text, and this needs a model of labels, numbers or tags.")
    return model


def load_model(
    name: str, device: str, threads: int | None, vectors: bool = False
) -> Predictor | Generator:
    """With `vectors`, it gives one for each text too, and need have no head."""
    if (saved := find_saved(name)) and saved.part.weights == "int8":
        from headwise.runtime.shrunk import open_shrunk

        return open_shrunk(saved, device, threads, vectors)
    try:
        from headwise.models.device import choose_device
    except ModuleNotFoundError as error:
        raise InputError(
            f"{name} is not a shrunk model, so it needs {error.name}, which is not installed. "
            "Install all of headwise, or run `headwise shrink` on a machine that has it."
        ) from None
    from headwise.sources import open_source

    target, source = choose_device(device, threads), open_source(name, head_needed=not vectors)
    source.model.to(target)
    return source.generator() if source.card.generation else source.predictor(vectors)
