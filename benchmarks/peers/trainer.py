"""The peer for training: fine-tune with `transformers.Trainer` and save the model."""

import argparse
import json
import time

import pandas as pd
import transformers


class StepClock(transformers.TrainerCallback):
    def __init__(self):
        self.times = []

    def on_step_end(self, *args, **kwargs):
        self.times.append(time.perf_counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--base", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--rate", type=float, default=2e-4)
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--grouped", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()

    table = pd.read_csv(args.data, dtype=str, keep_default_na=False)
    texts, labels = table.iloc[:, 0].tolist(), table.iloc[:, 1].tolist()
    ids = {name: i for i, name in enumerate(sorted(set(labels)))}
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.base)
    tokens = tokenizer(texts, truncation=True, max_length=512)["input_ids"]
    rows = [{"input_ids": t, "label": ids[y]} for t, y in zip(tokens, labels, strict=True)]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        args.base, label2id=ids, id2label={i: name for name, i in ids.items()}
    )
    settings = transformers.TrainingArguments(
        output_dir=args.out,
        per_device_train_batch_size=32,
        learning_rate=args.rate,
        num_train_epochs=args.epochs,
        warmup_steps=0.1,
        train_sampling_strategy="group_by_length" if args.grouped else "random",
        bf16=args.bf16,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    clock = StepClock()
    trainer = transformers.Trainer(
        model, settings, train_dataset=rows, processing_class=tokenizer, callbacks=[clock]
    )
    started = time.perf_counter()
    trainer.train()
    trainer.save_model(args.out)
    print(json.dumps({"rows_per_second": len(rows) * args.epochs / (clock.times[-1] - started)}))


if __name__ == "__main__":
    main()
