"""The peer for images: fine-tune with `transformers.Trainer`, and note the score as time passes.

The time spent on those scores is left out of every figure.
"""

import time

STARTED = time.perf_counter()

import argparse  # noqa: E402
import json  # noqa: E402
import random  # noqa: E402
from pathlib import Path  # noqa: E402

import torch  # noqa: E402
import transformers  # noqa: E402
from PIL import Image, ImageOps  # noqa: E402


class Folder(torch.utils.data.Dataset):
    def __init__(self, root, processor, mirrored):
        self.files, self.processor, self.mirrored = sorted(root.glob("*/*")), processor, mirrored
        self.names = sorted({file.parent.name for file in self.files})

    def __len__(self):
        return len(self.files)

    def __getitem__(self, n):
        image = Image.open(self.files[n]).convert("RGB")
        if self.mirrored and random.random() < 0.5:
            image = ImageOps.mirror(image)
        pixels = self.processor(image, return_tensors="pt")["pixel_values"][0]
        return {"pixel_values": pixels, "labels": self.names.index(self.files[n].parent.name)}


class Scores(transformers.TrainerCallback):
    def __init__(self, rows, bf16):
        self.rows, self.bf16, self.spent, self.curve = rows, bf16, 0.0, []

    def on_epoch_end(self, *args, model, **kwargs):
        began, right = time.perf_counter(), 0
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, self.bf16):
            for batch in torch.utils.data.DataLoader(self.rows, 32):
                logits = model.eval()(pixel_values=batch["pixel_values"]).logits
                right += int((logits.argmax(dim=1) == batch["labels"]).sum())
        self.curve.append([began - STARTED - self.spent, right / len(self.rows)])
        self.spent += time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--base", required=True)
    parser.add_argument("--out", required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--epochs", type=float, required=True)
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()

    transformers.set_seed(0)
    processor = transformers.BitImageProcessorPil.from_pretrained(
        args.base, size={"shortest_edge": args.size}, do_center_crop=False
    )
    rows = Folder(args.train, processor, mirrored=True)
    model = transformers.AutoModelForImageClassification.from_pretrained(
        args.base, num_labels=len(rows.names)
    )
    settings = transformers.TrainingArguments(
        output_dir=args.out,
        per_device_train_batch_size=32,
        learning_rate=args.rate,
        num_train_epochs=args.epochs,
        warmup_steps=0.1,
        bf16=args.bf16,
        use_cpu=True,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    scores = Scores(Folder(args.test, processor, mirrored=False), args.bf16)
    trainer = transformers.Trainer(model, settings, train_dataset=rows, callbacks=[scores])
    trainer.train()
    trainer.save_model(args.out)
    print(json.dumps({"curve": scores.curve}))


if __name__ == "__main__":
    main()
