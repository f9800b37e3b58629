"""The worked case of docs/languages.md: four ways to the sentiment of German tweets.

It needs the models of `languages.py tweets` and `embedding.py parallel`.
"""

import os
import tempfile
from pathlib import Path

from languages import TWEETS
from measure import HERE, headwise, show
from sets import DataSet

ENGLISH, GERMAN = (DataSet(f"{TWEETS}/{code}") for code in ("en", "de"))
MODEL, DUAL = (HERE / "results" / name for name in ("tweets-multilingual", "multi30k-dual"))


def score(name, model, data, *flags):
    report = headwise("evaluate", model, data, "--json", *flags).result
    abstained = 1 - report["answered"]["coverage"]
    show(name, f"macro-F1 {report['metrics']['macro_f1']:.3f}", f"abstains on {abstained:.0%}")


if __name__ == "__main__":
    test, captions = GERMAN.file("test"), Path(os.environ["HEADWISE_DATA"], "multi30k")
    with tempfile.TemporaryDirectory() as folder:
        few, tuned, own, translator, translated = (
            Path(folder, name) for name in ("few.csv", "tuned", "own", "de-en", "translated.csv")
        )
        score("zero-shot", MODEL, test)
        GERMAN.table("train").sample(150, random_state=0).to_csv(few, index=False)
        headwise("train", few, "--base", MODEL, "--out", tuned, "--no-report")
        score("with 150 German rows", tuned, test)
        score("names alone", "multilingual", test, "--labels", "negative,neutral,positive")
        headwise("train", ENGLISH.file("train"), "--base", DUAL, "--out", own, "--effort=quick")
        score("our own dual encoder", own, test)
        pairs = [captions / f"train.{language}.txt.gz" for language in ("de", "en")]
        flags = ["--task=translate", "--time-limit=3m", "--no-report", "--json"]
        bleu = headwise("train", *pairs, "--out", translator, *flags).result["metrics"]["bleu"]
        headwise("generate", translator, test, "--out", translated)
        score(f"translated first, at {bleu:.1f} BLEU", MODEL, translated, "--text", "prediction")
