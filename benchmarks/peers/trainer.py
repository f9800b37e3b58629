"""The peer for training: fine-tune with `transformers.Trainer` and save the model."""

import argparse
import json
import time

import transformers
from tasks import TASKS, add_data_flags, read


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
    add_data_flags(parser)
    args = parser.parse_args()

    task = TASKS[args.task]()
    texts, labels = read(args.data, args.text, args.label)
    ids = {name: i for i, name in enumerate(task.names(labels))}
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.base)
    rows = task.rows(tokenizer, texts, labels, ids)
    model = task.model.from_pretrained(
        args.base,
        label2id=ids,
        id2label={i: name for name, i in ids.items()},
        problem_type=task.problem_type,
        dtype="float32",
    )
    settings = transformers.TrainingArguments(
        output_dir=args.out,
        per_device_train_batch_size=32,
        learning_rate=args.rate,
        num_train_epochs=args.epochs,
        warmup_steps=0.1,
        train_sampling_strategy="group_by_length" if args.grouped else "random",
        bf16=args.bf16,
        use_cpu=not args.gpu,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    clock = StepClock()
    trainer = transformers.Trainer(
        model,
        settings,
        task.collator(tokenizer),
        train_dataset=rows,
        processing_class=tokenizer,
        callbacks=[clock],
    )
    started = time.perf_counter()
    trainer.train()
    trainer.save_model(args.out)
    print(json.dumps({"rows_per_second": len(rows) * args.epochs / (clock.times[-1] - started)}))


if __name__ == "__main__":
    main()
