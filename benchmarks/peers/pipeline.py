"""The peer for prediction: `transformers.pipeline` with its defaults, from file to file."""

import sys

import pandas as pd
import transformers


def main():
    model, data, out = sys.argv[1:]
    table = pd.read_csv(data, dtype=str, keep_default_na=False)
    answers = transformers.pipeline("text-classification", model)(table["text"].tolist())
    table.join(pd.DataFrame(answers), rsuffix="_predicted").to_json(
        out, orient="records", lines=True
    )


if __name__ == "__main__":
    main()
