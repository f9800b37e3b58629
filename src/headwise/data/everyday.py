"""A few plain sentences in nine languages, for measuring a model without a user's data."""

import csv
from functools import cache
from importlib.resources import files


@cache
def everyday_sentences() -> dict[str, list[str]]:
    """The same ones in each language, English first. A language model wrote them."""
    lines = files("headwise.data").joinpath("everyday.tsv").read_text("utf-8").splitlines()
    return {name: texts for name, *texts in zip(*csv.reader(lines, "excel-tab"), strict=True)}
