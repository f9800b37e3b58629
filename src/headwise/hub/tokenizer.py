"""A checkpoint's tokenizer, from `tokenizer.json` or the older vocabulary files."""

from pathlib import Path
from typing import Any

from tokenizers import processors
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer
from tokenizers.implementations.byte_level_bpe import ByteLevelBPETokenizer

from headwise.data.tokenizing import Framing, Tokenizer
from headwise.errors import InputError
from headwise.hub.fetch import VOCABULARY_FILES, read_json


def read_tokenizer(folder: Path, framing: Framing) -> Tokenizer:
    if not any((folder / name).exists() for name in VOCABULARY_FILES):
        raise InputError(f"{folder} has no tokenizer: none of {', '.join(VOCABULARY_FILES)}.")
    try:
        path = folder / "tokenizer.json"
        source = path.read_bytes() if path.exists() else _from_vocabulary(folder).to_str().encode()
        return Tokenizer(source, framing)
    except Exception as error:  # tokenizers raises nothing more specific
        raise InputError(f"Cannot read the tokenizer in {folder}: {error}") from None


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
    end, start = ((token, bpe.get_vocab()[token]) for token in ("</s>", "<s>"))
    bpe.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=prefix_space)
    return bpe
