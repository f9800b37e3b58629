"""A checkpoint's tokenizer, from `tokenizer.json` or the older vocabulary files."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer
from tokenizers.implementations.byte_level_bpe import ByteLevelBPETokenizer

from headwise.data.tokenizing import TARGET_TOKENIZER, TOKENIZER, Framing, Tokenizer
from headwise.errors import InputError
from headwise.hub.fetch import VOCABULARY_FILES, read_json
from headwise.hub.sentences import as_it_reads


def read_tokenizer(folder: Path, framing: Framing) -> Tokenizer:
    if not any((folder / name).exists() for name in VOCABULARY_FILES):
        raise InputError(f"{folder} has no tokenizer: none of {', '.join(VOCABULARY_FILES)}.")
    try:
        if (folder / TOKENIZER).exists():
            if (folder / TARGET_TOKENIZER).exists():
                return Tokenizer.read(folder, framing)
            return Tokenizer(as_it_reads((folder / TOKENIZER).read_bytes(), folder), framing)
        if (folder / "source.spm").exists():
            source, target = (_from_pieces(folder, side) for side in ("source", "target"))
            return Tokenizer(source, framing, target)
        return Tokenizer(as_it_reads(_from_vocabulary(folder).to_str().encode(), folder), framing)
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"Cannot read the tokenizer in {folder}: {error}") from None


def _from_pieces(folder: Path, side: str) -> bytes:
    """Marian's: a SentencePiece model for each language, and one list of ids for both."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString((folder / f"{side}.spm").read_bytes())
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise ValueError("its SentencePiece model is not a unigram one")
    ids, scores = read_json(folder / "vocab.json"), {p.piece: p.score for p in model.pieces}
    names = {n: piece for piece, n in ids.items()}
    # A piece of the other language serves only where this one has none.
    in_order = (names.get(n, f"<unused{n}>") for n in range(max(names) + 1))
    pieces = [(piece, scores.get(piece, -1000.0 * len(piece))) for piece in in_order]
    backend = tokenizers.Tokenizer(models.Unigram(pieces, ids["<unk>"], False))
    table = model.normalizer_spec.precompiled_charsmap
    spacing = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    backend.normalizer = normalizers.Sequence(
        [normalizers.Precompiled(table), *spacing] if table else spacing
    )
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", ids["</s>"])])
    backend.add_special_tokens([name for name in ("</s>", "<unk>", "<pad>") if name in ids])
    backend.add_tokens([name for name in ids if name.startswith(">>") and name.endswith("<<")])
    return str(backend.to_str()).encode()


def _from_vocabulary(folder: Path) -> Any:
    path = folder / "tokenizer_config.json"
    config = read_json(path) if path.exists() else {}
    if (folder / "vocab.txt").exists():
        names = ("unk_token", "sep_token", "cls_token", "pad_token", "mask_token")
        specials = {name: config[name] for name in names if config.get(name)}
        return BertWordPieceTokenizer(
            str(folder / "vocab.txt"),
            lowercase=config.get("do_lower_case", True),
            strip_accents=config.get("strip_accents"),
            handle_chinese_chars=config.get("tokenize_chinese_chars", True),
            **{k: v["content"] if isinstance(v, dict) else v for k, v in specials.items()},
        )
    prefix_space = config.get("add_prefix_space", False)
    bpe = ByteLevelBPETokenizer(
        str(folder / "vocab.json"), str(folder / "merges.txt"), prefix_space
    )
    if "<|startoftext|>" in bpe.get_vocab():  # CLIP's, whose words end in a mark
        raise ValueError(f"this vocabulary needs its {TOKENIZER}")
    if "<|endoftext|>" in bpe.get_vocab():  # GPT-2's, which puts nothing around a text
        bpe.add_special_tokens(["<|endoftext|>"])
        return bpe
    bpe.add_special_tokens([t for t in ("<s>", "</s>", "<pad>", "<mask>") if t in bpe.get_vocab()])
    end, start = ((token, bpe.get_vocab()[token]) for token in ("</s>", "<s>"))
    bpe.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=prefix_space)
    return bpe
