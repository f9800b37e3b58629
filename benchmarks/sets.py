"""The public data sets, and what is learned and scored on each."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIR = ("sentence1", "sentence2")


@dataclass(frozen=True)
class DataSet:
    name: str
    task: str = "classify"
    texts: tuple[str, ...] = ("text",)
    label: str = "label"
    metric: str = "accuracy"
    base: str = ENGLISH
    scored_on: str = "test"

    def file(self, split):
        if "HEADWISE_DATA" not in os.environ:
            sys.exit("Set HEADWISE_DATA to the folder of the public data sets.")
        return next(Path(os.environ["HEADWISE_DATA"], self.name).glob(f"{split}.c*"), None)

    def table(self, split):
        return pd.read_csv(self.file(split), dtype=str, keep_default_na=False)

    @property
    def validation(self):
        """The file that may choose, if there is one."""
        return None if self.scored_on == "validation" else self.file("validation")

    @property
    def model(self):
        """Where a model trained with the defaults is kept, for other benchmarks."""
        return Path(__file__).parent / "results" / self.name

    def shrunk(self, kind):
        return self.model.with_name(f"{self.name}-{kind}")

    @property
    def flags(self):
        texts = [flag for name in self.texts for flag in ("--text", name)]
        return ["--task", self.task, *texts, "--label", self.label]


SETS = {
    data.name: data
    for data in (
        DataSet("banking77", label="category"),
        DataSet("sst2"),
        DataSet("waimai_10k", base=MULTILINGUAL),
        DataSet("medical_abstracts"),
        DataSet("goemotions", "multilabel", label="labels", metric="macro_f1"),
        DataSet("stsb", "regress", PAIR, "score", "spearman", scored_on="validation"),
        DataSet("sick", texts=PAIR),
        DataSet("wnut17", "tag", ("tokens",), "tags", "entity_f1"),
        DataSet("hyperpartisan"),
        DataSet("bbc_news"),
    )
}
