"""Train transformers' Marian from scratch for a fixed time with Seq2SeqTrainer, and score it.

Usage: marian.py FOLDER SECONDS ATTENTION
"""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

started = time.monotonic()

import sacrebleu  # noqa: E402
import tokenizers  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

folder, limit, attention = Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3]


def lines(name):
    return gzip.decompress((folder / f"{name}.txt.gz").read_bytes()).decode().splitlines()


german, english = lines("train.de"), lines("train.en")
pieces = tokenizers.SentencePieceBPETokenizer()
pieces.train_from_iterator(german + english, 8000, special_tokens=["<pad>", "</s>", "<unk>"])
pieces.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=pieces._tokenizer, pad_token="<pad>", eos_token="</s>"
)
sizes = {"layers": 3, "attention_heads": 4, "ffn_dim": 1024}
torch.manual_seed(0)
model = transformers.MarianMTModel(
    transformers.MarianConfig(
        vocab_size=8000,
        d_model=256,
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        scale_embedding=True,
        pad_token_id=0,
        decoder_start_token_id=0,
        eos_token_id=1,
        forced_eos_token_id=1,
        attn_implementation=attention,
    )
)
sides = (tokenizer(side).input_ids for side in (german, english))
rows = [{"input_ids": source, "labels": target} for source, target in zip(*sides, strict=True)]
began = time.monotonic()


def progress():
    return (time.monotonic() - began) / (limit - (began - started))


class Clock(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = progress() >= 1


optimizer = torch.optim.AdamW(model.parameters(), 1e-3, (0.9, 0.98), fused=True)
schedule = torch.optim.lr_scheduler.LambdaLR(
    optimizer, lambda _: max(min(progress() / 0.1, (1 - progress()) / 0.9), 0)
)
with tempfile.TemporaryDirectory() as out:
    trainer = transformers.Seq2SeqTrainer(
        model,
        transformers.Seq2SeqTrainingArguments(
            out,
            per_device_train_batch_size=128,
            num_train_epochs=1000,
            label_smoothing_factor=0.1,
            train_sampling_strategy="group_by_length",
            bf16=bool(torch.cpu.get_capabilities().get("avx512_bf16")),
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
            report_to=[],
        ),
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=rows,
        optimizers=(optimizer, schedule),
        callbacks=[Clock()],
    )
    trainer.train()

result = {"seconds": time.monotonic() - started, "epochs": trainer.state.epoch}
if limit > 60:  # a shorter run only compares kernels
    sources, outputs = lines("test2016.de"), []
    for start in range(0, len(sources), 32):
        batch = tokenizer(sources[start : start + 32], padding=True, return_tensors="pt")
        ids = model.eval().generate(
            batch.input_ids, attention_mask=batch.attention_mask, num_beams=4, max_new_tokens=80
        )
        outputs += tokenizer.batch_decode(ids, skip_special_tokens=True)
    result["bleu"] = sacrebleu.corpus_bleu(outputs, [lines("test2016.en")]).score
print(json.dumps(result))
