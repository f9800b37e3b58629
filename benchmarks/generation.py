"""Translation and decoding. Usage: generation.py [NAME]..."""

import gzip
import sys
import time
from statistics import median

import ctranslate2
import sacrebleu
import torch
import transformers
from measure import HERE, headwise, peer, processor, show
from sets import SETS

import headwise as api

MULTI30K = SETS["banking77"].file("train").parents[1] / "multi30k"
RESULTS = HERE / "results"
T5, GPT2, PREFIX = "google-t5/t5-small", "distilbert/distilgpt2", "translate English to German: "
transformers.logging.set_verbosity_error()


def lines(name):
    return gzip.decompress((MULTI30K / f"{name}.txt.gz").read_bytes()).decode().splitlines()


def translation():
    def files(name, *flag):
        return [x for side in ("de", "en") for x in (*flag, MULTI30K / f"{name}.{side}.txt.gz")]

    show("Marian with Seq2SeqTrainer", peer("marian", MULTI30K, 1800, "sdpa").result)
    data = [*files("train"), *files("validation", "--validation"), *files("test2016", "--test")]
    for limit in ("15m", "30m"):
        flags = "--time-limit", limit, "--out", RESULTS / "multi30k", "--overwrite", "--json"
        ours = headwise("train", *data, "--task", "translate", *flags)
        show(f"headwise, {limit}", ours.result["metrics"], ours.cost)


def shrunk(name):
    folder = RESULTS / f"{name.partition('/')[2]}-int8"
    return api.load(folder) if folder.exists() else api.shrink(name, folder, quiet=True)


def converted(name):
    folder = RESULTS / f"{name.partition('/')[2]}-ctranslate2"
    if not folder.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(folder))
    return str(folder)


def race(contenders, work, rounds=3):
    """Each one's median seconds and outputs, taking turns, with the models loaded."""
    seconds, outputs = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            began = time.perf_counter()
            outputs[name] = work(contender)
            seconds[name].append(time.perf_counter() - began)
    return {name: (median(seconds[name]), outputs[name]) for name in contenders}


def t5_contenders(beams):
    """Peers get batches sorted by length."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)

    def by_transformers(texts):
        order, found = sorted(range(len(texts)), key=lambda n: len(texts[n])), {}
        for rows in torch.tensor(order).split(64 if beams == 1 else 16):
            batch = tokenizer([texts[n] for n in rows], padding=True, return_tensors="pt")
            ids = model.generate(**batch, num_beams=beams, max_new_tokens=128)
            found |= zip(
                rows.tolist(), tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True
            )
        return [found[n] for n in range(len(texts))]

    def by_ctranslate2(kind):
        threads = torch.get_num_threads()
        alone, many = (
            ctranslate2.Translator(
                converted(T5), compute_type=kind, inter_threads=n, intra_threads=threads // n
            )
            for n in (1, threads)
        )

        def run(texts):
            pieces = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts).input_ids]
            found = (many if texts[1:] else alone).translate_batch(
                pieces,
                beam_size=beams,
                max_batch_size=64 if beams == 1 else 32,
                max_decoding_length=128,
            )
            return [tokenizer.convert_tokens_to_string(each.hypotheses[0]) for each in found]

        return run

    return {
        "transformers": by_transformers,
        "headwise": api.load(T5).with_search(beams=beams).generate,
        "CTranslate2 int8": by_ctranslate2("int8"),
        "headwise int8": shrunk(T5).with_search(beams=beams).generate,
    }


def t5():
    texts, references = [PREFIX + line for line in lines("test2016.en")], lines("test2016.de")
    for beams, count in ((1, 400), (4, 128)):
        contenders = t5_contenders(beams)
        alone = race(contenders, lambda run: [run([text]) for text in texts[:8]])
        whole = race(contenders, lambda run, count=count: run(texts[:count]))
        for name, (seconds, outputs) in whole.items():
            bleu = sacrebleu.corpus_bleu(outputs, [references[:count]]).score
            same = sum(map(str.__eq__, outputs, whole["transformers"][1])) / count
            row = f"{1000 * alone[name][0] / 8:.0f} ms alone", f"{count / seconds:.1f} rows/s"
            show(f"{name}, {beams} beams", *row, f"BLEU {bleu:.2f}", f"{same:.0%} the same")


def t5_quality():
    texts, references = [PREFIX + line for line in lines("test2016.en")], lines("test2016.de")
    for name, model in (("fp32", api.load(T5)), ("int8", shrunk(T5))):
        show(name, sacrebleu.corpus_bleu(model.generate(texts), [references]).score)


def gpt2():
    tokenizer, prompt, count = (
        transformers.AutoTokenizer.from_pretrained(GPT2),
        "The river rose",
        64,
    )
    theirs, batch = (
        transformers.AutoModelForCausalLM.from_pretrained(GPT2),
        tokenizer(prompt, return_tensors="pt"),
    )
    ours, small, exactly = (
        api.load(GPT2),
        shrunk(GPT2),
        {"min_new_tokens": count, "max_new_tokens": count},
    )
    other = ctranslate2.Generator(
        converted(GPT2), compute_type="int8", intra_threads=torch.get_num_threads()
    )
    pieces, lengths = [tokenizer.tokenize(prompt)], {"min_length": count, "max_length": count}
    size = sum(p.numel() for name, p in theirs.named_parameters() if "wpe" not in name)
    memory = torch.ones(size)  # as large as the weights that each step reads
    contenders = {
        "reading the weights once a token": lambda: [memory.sum() for _ in range(count)],
        "transformers": lambda: theirs.generate(**batch, **exactly),
        "headwise": lambda: ours.generate([prompt], **exactly),
        "CTranslate2 int8": lambda: other.generate_batch(
            pieces, include_prompt_in_result=False, **lengths
        ),
        "headwise int8": lambda: small.generate([prompt], **exactly),
    }
    for name, (seconds, _) in race(contenders, lambda run: run(), 5).items():
        show(name, f"{count / seconds:.1f} tokens/s")


if __name__ == "__main__":
    print(processor())
    for name in sys.argv[1:] or ("t5", "t5_quality", "gpt2", "translation"):
        globals()[name]()
