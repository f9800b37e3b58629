"""Small drawn images, and models with random weights to read them."""

import io
import random

import torch
import transformers
from PIL import Image, ImageDraw

SHAPES = ("bar", "disc", "post")
_VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
CONFIGS = {
    "ViT": _VIT | {"intermediate_size": 64},
    "Dinov2": _VIT,
    "Swin": {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 3},
}


def drawing(shape, seed, size=(40, 40)):
    """One shape on a blotchy ground."""
    rng = random.Random(f"{shape}{seed}")
    ground = Image.frombytes("RGB", (6, 6), bytes(rng.randrange(110) for _ in range(108)))
    image, (x, y) = ground.resize((40, 40)), (rng.randint(16, 24), rng.randint(16, 24))
    across, down = {"bar": (15, 3), "disc": (11, 11), "post": (3, 15)}[shape]
    colour = tuple(rng.randint(190, 255) for _ in range(3))
    ImageDraw.Draw(image).ellipse((x - across, y - down, x + across, y + down), colour)
    return image.resize(size)


def encoded(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def write_classes(folder, count, first=0, shapes=SHAPES):
    for shape in shapes:
        (folder / shape).mkdir(parents=True)
        for n in range(first, first + count):
            drawing(shape, n).save(folder / shape / f"{n:03}.png")
    return folder


def write_checkpoint(folder, family, **changes):
    config = getattr(transformers, f"{family}Config")(
        **{"image_size": 32, "num_labels": 3} | CONFIGS[family] | changes
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForImageClassification")(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return model


def write_clip(folder, end_of_text=None):
    """Old configs give `end_of_text` as 2, and mean the highest id."""
    letters = [*"abcdefghijklmnopqrstuvwxyz"]
    pieces = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({piece: n for n, piece in enumerate(pieces)}, [])
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["intermediate_size"] = 64
    ends = {"bos_token_id": 52, "eos_token_id": end_of_text or 53, "pad_token_id": 53}
    config = transformers.CLIPConfig(
        text_config=sizes | ends | {"vocab_size": 54},
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
        projection_dim=24,
    )
    torch.manual_seed(0)
    model = transformers.CLIPModel(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    square = {"height": 32, "width": 32}
    processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=square)
    processor.save_pretrained(folder)
    return folder
