"""The sweep's remaining peers, each from file to file. Usage: others.py NAME MODEL DATA OUT"""

import csv
import json
import os
import sys
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))


def in_sorted_batches(run, texts, size=32):
    order, found = np.argsort([len(text) for text in texts]), {}
    for rows in np.array_split(order, -(-len(texts) // size)):
        found |= zip(rows, run([texts[n] for n in rows]), strict=True)
    return [found[n] for n in range(len(texts))]


def classifier(base):
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(base)


def fast_tokenizer(name):
    from huggingface_hub import try_to_load_from_cache
    from tokenizers import Tokenizer

    return Tokenizer.from_file(try_to_load_from_cache(name, "tokenizer.json"))


def predict(base, texts, labels):
    model, tokenizer = classifier(base)

    def run(batch):
        inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        return model(**inputs).logits.softmax(dim=1).tolist()

    return in_sorted_batches(run, texts)


def evaluate(base, texts, labels):
    from sklearn.metrics import classification_report

    answers = np.unique(labels)[np.argmax(predict(base, texts, labels), 1) % len({*labels})]
    return classification_report(labels, answers, zero_division=0)


def predict_int8(base, texts, labels):
    """With no more imports than it needs, on the graph that `shrinking.py` made."""
    import onnxruntime
    from engines import folder_of

    session = onnxruntime.InferenceSession(folder_of(base) / "dynamic.onnx")
    (tokenizer := fast_tokenizer(base)).enable_padding()

    def run(batch):
        rows = tokenizer.encode_batch(batch)
        inputs = {"input_ids": [r.ids for r in rows]}
        inputs["attention_mask"] = [r.attention_mask for r in rows]
        return session.run(None, inputs)[0].tolist()

    return in_sorted_batches(run, texts, 16)


def audit(base, texts, labels):
    """Only the label errors."""
    from cleanlab.rank import get_label_quality_scores
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    vectors, given = SentenceTransformer(base).encode(texts), np.unique(labels, False, True)[1]
    chances = cross_val_predict(LogisticRegression(C=10), vectors, given, method="predict_proba")
    return get_label_quality_scores(given, chances).tolist()


def explain(base, texts, labels):
    """Captum's integrated gradients, in 25 steps."""
    from captum.attr import LayerIntegratedGradients

    model, tokenizer = classifier(base)
    paths = LayerIntegratedGradients(lambda ids: model(ids).logits, model.get_input_embeddings())
    every = (tokenizer(text, return_tensors="pt").input_ids for text in texts)
    return [paths.attribute(ids, 0, 0, n_steps=25).sum(dim=2).tolist() for ids in every]


def generate(name, texts, labels):
    """CTranslate2 in fp32, on the folder that `generation.py` made."""
    import ctranslate2

    folder = Path(__file__).parents[1] / "results" / f"{name.partition('/')[2]}-ctranslate2"
    streams, tokenizer = min(CORES, -(-len(texts) // 32)), fast_tokenizer(name)
    threads = {"inter_threads": streams, "intra_threads": CORES // streams}
    found = ctranslate2.Translator(str(folder), compute_type="float32", **threads).translate_batch(
        [row.tokens for row in tokenizer.encode_batch(texts)],
        beam_size=1,
        max_batch_size=32,
        max_decoding_length=128,
    )
    return [tokenizer.decoder.decode(each.hypotheses[0]) for each in found]


def export(base, texts, labels):
    from engines import plain_onnx

    return str(plain_onnx(base, Path(out).parent))


def shrink(base, texts, labels):
    from onnxruntime.quantization import quantize_dynamic

    return quantize_dynamic(export(base, texts, labels), f"{out}.onnx")


if __name__ == "__main__":
    job, model, data, out = sys.argv[1:]
    with Path(data).open(encoding="utf-8", newline="") as file:
        table = [*csv.DictReader(file)]
    columns = ([row[name] for row in table] for name in ("text", "label"))
    Path(out).write_text(json.dumps(globals()[job](model, *columns)))
