"""The int8 peers. Each is converted once, and then opens as a function of a list of texts.

`streams` batches run at once and share the cores. For our own models the peers are given the base,
which has the same shape, and CTranslate2 runs no head.
"""

import os
import queue
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
INPUTS = ("input_ids", "attention_mask")


def encoded(tokenizer, texts):
    batch = tokenizer(texts, padding=True, truncation=True, return_tensors="np")
    return {name: batch[name] for name in INPUTS}


def plain_onnx(base, folder):
    if not (path := folder / "fp32.onnx").exists():
        import torch
        import transformers

        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            base, attn_implementation="eager", dtype="float32"
        )
        example = {name: torch.ones(3, 7, dtype=torch.int64) for name in INPUTS}
        shapes = {name: {0: "batch", 1: "length"} for name in INPUTS}
        program = torch.onnx.export(model, kwargs=example, dynamic_shapes=shapes, verbose=False)
        graph = program.model_proto
        del graph.graph.value_info[:]  # quantize_dynamic transposes weights, then trips on these
        path.write_bytes(graph.SerializeToString())
    return path


def onnxruntime(base, folder, tokenizer, texts, streams):
    import onnxruntime

    if not (path := folder / "dynamic.onnx").exists():
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(plain_onnx(base, folder), path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // streams
    session = onnxruntime.InferenceSession(path, options)
    return lambda batch: session.run(None, encoded(tokenizer, batch))[0]


def openvino(base, folder, tokenizer, texts, streams):
    import openvino

    if not (path := folder / "static.xml").exists():
        import nncf

        examples = nncf.Dataset([encoded(tokenizer, [text]) for text in texts[:64]])
        plain = openvino.convert_model(plain_onnx(base, folder))
        quantised = nncf.quantize(plain, examples, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(quantised, path)
    settings = {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": CORES}
    model, idle = openvino.compile_model(path, "CPU", settings), queue.SimpleQueue()
    for _ in range(streams):
        idle.put(model.create_infer_request())

    def run(batch):
        request = idle.get()
        logits = request.infer(encoded(tokenizer, batch))[0]
        idle.put(request)
        return logits

    return run


def ctranslate2(base, folder, tokenizer, texts, streams):
    import ctranslate2

    if not (path := folder / "ctranslate2").exists():
        ctranslate2.converters.TransformersConverter(base).convert(str(path), quantization="int8")
    threads = {"inter_threads": streams, "intra_threads": CORES // streams}
    encoder = ctranslate2.Encoder(str(path), compute_type="int8", **threads)
    return lambda batch: encoder.forward_batch(tokenizer(batch, truncation=True)["input_ids"])


ENGINES = {engine.__name__: engine for engine in (onnxruntime, openvino, ctranslate2)}


def folder_of(base):
    return Path(__file__).parents[1] / "results" / "peers" / base.rpartition("/")[2]


def opened(engine, base, texts, streams):
    import transformers

    (folder := folder_of(base)).mkdir(parents=True, exist_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    return ENGINES[engine](base, folder, tokenizer, texts, streams), tokenizer
