"""nanoGPT's CPU recipe on transformers' GPT-2. Usage: nanogpt.py FILE fp32|bf16"""

import gzip
import json
import math
import sys
from pathlib import Path

import torch
import transformers

STEPS, BATCH, CONTEXT, WARMUP, RATE = 2000, 12, 64, 100, 1e-3

text = gzip.decompress(Path(sys.argv[1]).read_bytes()).decode()
ids = {character: n for n, character in enumerate(sorted({*text}))}
train, held = torch.tensor([ids[c] for c in text]).tensor_split([int(0.9 * len(text))])
torch.manual_seed(0)
half = sys.argv[2] == "bf16"
config = transformers.GPT2Config(
    vocab_size=len(ids),
    n_positions=CONTEXT,
    n_embd=128,
    n_layer=4,
    n_head=4,
    activation_function="gelu",
    attn_implementation="eager" if half else "sdpa",
    use_cache=False,
    **dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"], 0),
)
model = transformers.GPT2LMHeadModel(config)
groups = [
    {"params": [p for p in model.parameters() if (p.dim() > 1) == wide], "weight_decay": 0.1 * wide}
    for wide in (True, False)
]
optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)


def loss_of(windows):
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        logits = model(windows[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


for step in range(STEPS):
    cosine = (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
    for group in optimizer.param_groups:
        group["lr"] = RATE * ((step + 1) / WARMUP if step < WARMUP else 0.1 + 0.9 * cosine)
    starts = torch.randint(len(train) - CONTEXT, (BATCH, 1))
    loss_of(train[starts + torch.arange(CONTEXT + 1)]).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()

with torch.inference_mode():
    windows = held.unfold(0, CONTEXT + 1, CONTEXT)
    total = sum(loss_of(part).item() * len(part) for part in windows.split(32))
print(json.dumps({"loss": total / len(windows)}))
