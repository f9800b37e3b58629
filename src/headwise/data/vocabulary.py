"""Learns a tokenizer from the user's text. None of them ever meets an unknown character, and the
same texts give the same vocabulary."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from headwise.data.tokenizing import Framing, Tokenizer
from headwise.spec.architecture import Shape
from headwise.spec.settings import Settings

SENTINELS = [f"<extra_id_{n}>" for n in range(100)]  # T5's names
_SPECIALS = ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]
_HAN = pre_tokenizers.Split(Regex(r"\p{Han}"), "isolated")


def _characters(texts: Iterable[str], size: int, specials: list[str]) -> Any:
    """The commonest. Any other is spelled in bytes."""
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    fixed = [*specials, *(f"<0x{byte:02X}>" for byte in range(256))]
    common = sorted(counts, key=lambda character: (-counts[character], character))
    pieces = [*fixed, *common[: max(size - len(fixed), 0)]]
    ids = {piece: n for n, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(models.BPE(ids, [], byte_fallback=True))
    backend.add_special_tokens(specials)
    backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    return backend


def _subwords(texts: Iterable[str], size: int, specials: list[str], shape: Shape) -> Any:
    """Byte-level BPE. Only a model that writes keeps case, and only a causal one all spacing."""
    backend = tokenizers.Tokenizer(models.BPE())
    if shape in ("encoder", "masked"):
        backend.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
        in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Whitespace(), _HAN, in_bytes]
        )
    else:
        spaces = [normalizers.Replace(Regex(r"[^\S\n]+"), " ")] * (shape != "causal")
        backend.normalizer = normalizers.Sequence([normalizers.NFC(), *spaces])
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=shape != "causal")
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=specials,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=32,
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def learn_tokenizer(
    texts: Iterable[str], settings: Settings, shape: Shape, framing: Framing
) -> Tokenizer:
    specials = _SPECIALS + SENTINELS * (settings.objective == "span")
    if settings.tokenizer == "character":
        backend = _characters(texts, settings.vocab_size, specials)
    else:
        backend = _subwords(texts, settings.vocab_size, specials, shape)
    end = ("[SEP]", _SPECIALS.index("[SEP]"))
    if shape == "encoder-decoder":
        backend.post_processor = processors.TemplateProcessing(
            "$A [SEP]", "$A [SEP] $B [SEP]", [end]
        )
    elif shape != "causal":
        backend.post_processor = processors.BertProcessing(end, ("[CLS]", _SPECIALS.index("[CLS]")))
    return Tokenizer(backend.to_str().encode(), framing)
