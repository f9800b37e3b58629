"""A small pretrained model as a student. It knows more language than a pruned one of its size."""

from headwise import console
from headwise.errors import InputError
from headwise.hub import open_checkpoint
from headwise.models.encoder import Encoder
from headwise.recipe.bases import ENGLISH, MULTILINGUAL, Base
from headwise.sources import Source
from headwise.spec.settings import Settings

# With their work for each token and a word piece that tells their vocabularies, so that one is
# downloaded only if it can serve.
_DEFAULTS = ((ENGLISH[0], 11e6, ("##ing", 2075)), (MULTILINGUAL[0], 22e6, ("\u2581the", 70)))


def pretrained_student(
    original: Source, name: str | None, texts: list[str], settings: Settings
) -> tuple[str, Encoder] | None:
    """`name` is the user's choice, which must serve. A default one is passed over if it cannot."""
    if original.tokenizer.image and name not in (None, "none"):
        raise InputError("--student is for text; a model of images is pruned from itself.")
    if name is not None:
        return None if name == "none" else _open(original, name, texts, settings)
    for default, cost, (piece, place) in _DEFAULTS:
        if 3 * cost < original.model.spec.encoder.cost and original.tokenizer.id_of(piece) == place:
            try:
                return _open(original, default, texts, settings)
            except InputError as error:
                console.say(f"Going on without a pretrained student: {error}")
    return None


def _open(original: Source, name: str, texts: list[str], settings: Settings) -> tuple[str, Encoder]:
    checkpoint, theirs, framing = (
        open_checkpoint(name),
        original.model.spec,
        original.tokenizer.framing,
    )
    tokenizer, body = checkpoint.tokenizer(framing), checkpoint.spec.encoder
    ours, same = (t.encode(texts[:200]).ids.tolist() for t in (original.tokenizer, tokenizer))
    if ours != same or body.vocab_size < original.tokenizer.vocab_size:
        raise InputError(f"The student {name} must have the model's vocabulary, and has another.")
    if body.max_length < framing.max_length:
        raise InputError(
            f"The student reads {body.max_length} tokens, and the model {framing.max_length}."
        )
    pooling = theirs.pooling and "mean"
    changes = {"encoder": body, "pooling": pooling, "normalize": False, "centre": False}
    base = Base(theirs.model_copy(update=changes | {"head": None}), tokenizer, checkpoint)
    assert theirs.head
    student = base.with_head(theirs.head.outputs, settings).to(original.model.device)
    return (base.name or name).rpartition("/")[2], student
