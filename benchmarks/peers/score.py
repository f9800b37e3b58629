"""Accuracy of a saved `transformers` classifier on each file given, as a JSON list."""

import json
import sys

import pandas as pd
import transformers


def main():
    model, *files = sys.argv[1:]
    classify = transformers.pipeline("text-classification", model, device="cpu")
    scores = []
    for file in files:
        table = pd.read_csv(file, dtype=str, keep_default_na=False)
        table = table.sort_values(table.columns[0], key=lambda texts: texts.str.len())
        answers = classify(
            table.iloc[:, 0].tolist(), batch_size=16, truncation=True, max_length=512
        )
        scores.append((table.iloc[:, 1] == [answer["label"] for answer in answers]).mean())
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
