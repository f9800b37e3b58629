"""Each data set as the `transformers` examples would prepare and score it."""

import gzip
import re

import numpy as np
import pandas as pd
import transformers

MAX_LENGTH = 512


def read(path, texts, label):
    """The text columns and the labels. A CoNLL file's texts are lists of words."""
    if ".conll" in str(path):
        with gzip.open(path, "rt", encoding="utf-8") as file:
            blocks = re.split(r"\n[ \t]*\n", file.read().strip())
        rows = [[line.split("\t") for line in block.split("\n")] for block in blocks]
        return [[[word for word, _ in row] for row in rows]], [[t for _, t in row] for row in rows]
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return [table[name].tolist() for name in texts], table[label].tolist()


class Classify:
    model = transformers.AutoModelForSequenceClassification
    collator = transformers.DataCollatorWithPadding
    problem_type = "single_label_classification"

    def names(self, labels):
        return sorted(set(labels))

    def target(self, label, ids):
        return ids[label]

    def rows(self, tokenizer, texts, labels, ids):
        tokens = tokenizer(*texts, truncation=True, max_length=MAX_LENGTH)
        return [
            {key: tokens[key][n] for key in tokens} | {"labels": self.target(label, ids)}
            for n, label in enumerate(labels)
        ]

    def score(self, logits, rows, names):
        return np.mean([z.argmax() == row["labels"] for z, row in zip(logits, rows, strict=True)])


class ClassifyByF1(Classify):
    def score(self, logits, rows, names):
        from sklearn.metrics import f1_score

        return f1_score([row["labels"] for row in rows], np.argmax(logits, 1), average="macro")


class MultiLabel(Classify):
    problem_type = "multi_label_classification"
    thresholds = None

    def names(self, labels):
        return sorted({name for cell in labels for name in cell.split("|")})

    def target(self, label, ids):
        return [float(name in label.split("|")) for name in ids]

    def score(self, logits, rows, names):
        """Macro-F1. The first file scored, validation, chooses a threshold for each label."""
        logits, truth = np.array(logits), np.array([row["labels"] for row in rows]) > 0

        def f1(thresholds):
            chosen = logits > thresholds
            return 2 * (chosen & truth).sum(0) / np.maximum(chosen.sum(0) + truth.sum(0), 1)

        if self.thresholds is None:
            grid = np.linspace(-5, 2, 57)
            self.thresholds = grid[np.argmax([f1(threshold) for threshold in grid], axis=0)]
        return f1(self.thresholds).mean()


class Regress(Classify):
    problem_type = "regression"

    def names(self, labels):
        return ["score"]

    def target(self, label, ids):
        return float(label)

    def score(self, logits, rows, names):
        predicted = pd.Series([z.item() for z in logits])
        return predicted.corr(pd.Series([row["labels"] for row in rows]), method="spearman")


class Tag:
    model = transformers.AutoModelForTokenClassification
    collator = transformers.DataCollatorForTokenClassification
    problem_type = None

    def names(self, labels):
        return sorted({tag for tags in labels for tag in tags})

    def rows(self, tokenizer, texts, labels, ids):
        tokens = tokenizer(*texts, is_split_into_words=True, truncation=True)
        rows = []
        for n, tags in enumerate(labels):
            words = tokens.word_ids(n)
            firsts = [
                -100 if word is None or word == before else ids[tags[word]]
                for before, word in zip([None, *words], words, strict=False)
            ]
            rows.append({"input_ids": tokens["input_ids"][n], "labels": firsts})
        return rows

    def score(self, logits, rows, names):
        """Entity F1, with a stray I- tag starting an entity, as seqeval has it by default."""

        def entities(row, tags):
            line = "".join(f"{names[tag]}@{n} " for n, tag in enumerate(tags))
            return {
                (row, found[1], found[2], found[0].count("@"))
                for found in re.finditer(r"[BI]-(\S+)@(\d+) (?:I-\1@\d+ )*", line)
            }

        truth, predicted = set(), set()
        for n, (z, row) in enumerate(zip(logits, rows, strict=True)):
            places = [place for place, tag in enumerate(row["labels"]) if tag >= 0]
            truth |= entities(n, [row["labels"][place] for place in places])
            predicted |= entities(n, z[places].argmax(axis=1))
        return 2 * len(truth & predicted) / (len(truth) + len(predicted))


TASKS = {
    "classify": Classify,
    "classify-by-f1": ClassifyByF1,
    "multilabel": MultiLabel,
    "regress": Regress,
    "tag": Tag,
}


def add_data_flags(parser):
    parser.add_argument("--task", choices=TASKS, default="classify")
    parser.add_argument("--text", action="append", default=[])
    parser.add_argument("--label")
    parser.add_argument("--gpu", action="store_true")
