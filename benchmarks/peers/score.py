"""The score of a saved `transformers` model on each file given, as a JSON list."""

import argparse
import json

import torch
import transformers
from tasks import TASKS, add_data_flags, read


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    add_data_flags(parser)
    args = parser.parse_args()

    task, device = TASKS[args.task](), "cuda" if args.gpu else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = task.model.from_pretrained(args.model).to(device)
    scores = []
    for file in args.files:
        rows = task.rows(tokenizer, *read(file, args.text, args.label), model.config.label2id)
        rows.sort(key=lambda row: len(row["input_ids"]))
        logits = []
        for start in range(0, len(rows), 16):
            batch = task.collator(tokenizer)(rows[start : start + 16]).to(device)
            del batch["labels"]
            with torch.inference_mode():
                logits += list(model(**batch).logits.cpu().numpy())
        scores.append(float(task.score(logits, rows, model.config.id2label)))
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
