"""Every training knob, once: these fields are the flags, the TOML keys and the Python keywords.

A plain dataclass, so that `--help` need not import pydantic; `config.py` validates it.
"""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

TrainedTask = Literal["classify", "multilabel", "regress", "tag", "translate"]
TaskName = Literal[TrainedTask, "generate"]
PretrainingObjective = Literal["mlm", "mlm-nsp", "electra", "causal", "span", "contrastive"]
PairMode = Literal["joint", "apart"]
PoolingMode = Literal["first", "mean", "max", "mean_sqrt_len", "first_and_mean", "last"]
Schedule = Literal["linear", "cosine", "inverse-sqrt", "cyclical"]
Initialisation = Literal["normal", "xavier", "kaiming"]
MixedPrecision = Literal["auto", "bf16", "fp16", "off"]


class Revision(NamedTuple):
    """From `step` on, a run is `steps` long and puts `token_budget` tokens in a micro-batch."""

    step: int
    steps: int
    token_budget: int


@dataclass
class Plan:
    """What the clock and the memory decided in each stage of a run, so that it can be replayed."""

    data: str  # the fingerprint of the data that it belongs to
    head_rows: dict[str, int] = field(default_factory=dict)
    revisions: dict[str, list[Revision]] = field(default_factory=dict)


def knob(default: Any, group: str, description: str, **bounds: float) -> Any:
    return field(default=default, metadata={"group": group, "description": description, **bounds})


DATA, RECIPE, TRUST, TUNING, REGULARISING, SCRATCH, PRETRAINING, MACHINE = (
    "Data",
    "Recipe",
    "Abstention and audit",
    "Fine-tuning",
    "Regularisation",
    "Architecture",
    "Pretraining",
    "Machine",
)


@dataclass(frozen=True)
class Settings:
    """None means that headwise chooses."""

    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    text: list[str] | None = knob(None, DATA, "Column that the model reads. May repeat.")
    label: list[str] | None = knob(None, DATA, "Column of labels. Repeat it for 0/1 columns.")
    sheet: str | None = knob(None, DATA, "Sheet of a workbook.")
    encoding: str | None = knob(None, DATA, "Encoding of the files, such as gbk.")
    header: bool | None = knob(None, DATA, "Whether a line names the columns.")
    group: str | None = knob(None, DATA, "Column whose equal values stay on one side of a split.")
    time: str | None = knob(None, DATA, "Column of dates; the latest rows are held out.")
    holdout: float | None = knob(
        None, DATA, "Share of rows held out for validation and test together.", gt=0, le=0.5
    )
    max_length: int | None = knob(None, DATA, "Tokens in one window of a long text.", ge=8)
    truncate: bool = knob(False, DATA, "Read only the first window of a long text.")
    augment: bool = knob(False, DATA, "Also train on typos, or on mirrored and recoloured images.")
    image_size: int | None = knob(None, DATA, "Side, in pixels, that images get.", ge=8, le=2048)

    task: TrainedTask | None = knob(
        None, RECIPE, "What to learn; by default, told from the labels."
    )
    prefix: str | None = knob(None, RECIPE, "Text to put before each source of a translation.")
    base: str | None = knob(
        None, RECIPE, "Model to start from: a folder, a hub name, english or multilingual."
    )
    effort: Literal["quick", "standard", "thorough"] = knob(
        "standard", RECIPE, "quick fits only a head; thorough races bases and trains longer."
    )
    time_limit: str | None = knob(None, RECIPE, "Finish within this time: 90s, 10m, 1h30m.")
    seed: int = knob(0, RECIPE, "Seed of the split, row order and dropout.", ge=0, lt=2**32)
    pooling: PoolingMode | None = knob(None, RECIPE, "How tokens become one vector.")
    pairs: PairMode | None = knob(None, RECIPE, "Whether two texts attend to each other.")
    head_c: float | None = knob(None, RECIPE, "Inverse L2 penalty of the frozen head.", gt=0)
    class_weights: Literal["none", "balanced"] | dict[str, float] = knob(
        "none", RECIPE, "A config file may also give a table of label = weight."
    )

    precision: float | None = knob(
        None, TRUST, "Abstain so that at least this share of answers is right.", gt=0, lt=1
    )
    unfamiliar_share: float = knob(
        0.025, TRUST, "Share of ordinary rows abstained on as unfamiliar; 0 for none.", ge=0, le=0.5
    )
    retain: str | None = knob(None, TRUST, "File of an earlier task, to score before and after.")
    keep_alignment: bool | None = knob(
        None, TRUST, "Keep languages aligned; by default, with --base multilingual."
    )
    no_report: bool = knob(False, TRUST, "Skip the audit and its report.")

    epochs: float | None = knob(
        None, TUNING, "Passes over the data; by default, by its size.", gt=0
    )
    learning_rate: float | None = knob(None, TUNING, "Peak rate; by default, by model size.", gt=0)
    batch_size: int | None = knob(None, TUNING, "Rows in a step; 32, or fewer long ones.", ge=1)
    batch_tokens: int | None = knob(None, TUNING, "Tokens in a step, in place of rows.", ge=1)
    optimizer: Literal["adamw", "muon"] | None = knob(
        None, TUNING, "By default, muon to pretrain or translate from scratch."
    )
    average: float = knob(0.0, TUNING, "Also try the mean of this last share of steps.", ge=0, le=1)
    schedule: Schedule = knob("linear", TUNING, "How the rate falls after the warm-up.")
    warmup: float = knob(0.1, TUNING, "Share of the run spent warming up.", ge=0, lt=1)
    cycles: int = knob(3, TUNING, "Cycles of the cyclical schedule.", ge=1)
    beta1: float = knob(0.9, TUNING, "AdamW's first beta.", ge=0, lt=1)
    beta2: float = knob(0.999, TUNING, "AdamW's second beta.", ge=0, lt=1)
    clip: float = knob(1.0, TUNING, "Largest gradient norm; 0 for no clipping.", ge=0)
    patience: int | None = knob(
        None, TUNING, "Epochs without a gain that stop a run; 0 never.", ge=0
    )
    freeze_layers: int = knob(0, TUNING, "Freeze the embeddings and this many layers.", ge=0)
    lora_rank: int = knob(0, TUNING, "Train LoRA of this rank, merged on save.", ge=0)
    lora_alpha: float = knob(16.0, TUNING, "LoRA's update is scaled by alpha / rank.", gt=0)

    weight_decay: float = knob(0.01, REGULARISING, "AdamW's decay of weight matrices.", ge=0)
    label_smoothing: float = knob(0.1, REGULARISING, "Label smoothing.", ge=0, lt=1)
    dropout: float | None = knob(
        None,
        REGULARISING,
        "On embeddings and sublayer outputs; by default, by the job.",
        ge=0,
        le=0.9,
    )
    attention_dropout: float = knob(0.0, REGULARISING, "On attention weights.", ge=0, le=0.9)
    feed_forward_dropout: float = knob(
        0.0, REGULARISING, "Inside the feed-forward layers.", ge=0, le=0.9
    )

    arch: str | None = knob(
        None, SCRATCH, "Presets, such as small+rope, or a TOML file. Without --base, from scratch."
    )
    patch_size: int | None = knob(None, SCRATCH, "Side of a patch, in pixels.", ge=1, le=256)
    window_size: int | None = knob(None, SCRATCH, "Side of Swin's window, in patches.", ge=2, le=64)
    init: Initialisation | None = knob(None, SCRATCH, "How weights start; xavier for Swin.")
    vocab_size: int = knob(8000, SCRATCH, "Most tokens in the learned vocabulary.", ge=300)

    tokenizer: Literal["subword", "character"] = knob("subword", SCRATCH, "What tokens to learn.")

    objective: PretrainingObjective | None = knob(None, PRETRAINING, "What to predict. Required.")
    masks: Literal["dynamic", "static"] = knob(
        "dynamic", PRETRAINING, "Whether each pass hides other tokens."
    )
    mask_share: float = knob(0.15, PRETRAINING, "Share of the tokens hidden.", gt=0, le=0.5)
    towers: Literal["shared", "separate"] | None = knob(
        None, PRETRAINING, "Whether one encoder reads both sides of a pair."
    )
    second_base: str | None = knob(None, PRETRAINING, "Model that the second tower starts from.")
    template: str | None = knob(None, PRETRAINING, "Makes captions of names: 'a photo of a {}'.")

    device: str = knob("auto", MACHINE, "auto, cpu, cuda, cuda:N or mps.")
    devices: int = knob(
        1, MACHINE, "Processes that share the training, one for each GPU.", ge=1, le=64
    )
    fsdp: bool | None = knob(
        None, MACHINE, "Divide the weights among them; by default, if they would not fit."
    )
    threads: int | None = knob(None, MACHINE, "CPU threads.", ge=1, le=1024)
    mixed_precision: MixedPrecision = knob("auto", MACHINE, "Number format of training steps.")
    memory_limit: str | None = knob(None, MACHINE, "Memory to stay within: 4GB, 900MB.")
    token_budget: int | None = knob(None, MACHINE, "Most tokens in a micro-batch.", ge=1)
    micro_batch: int | None = knob(None, MACHINE, "Most rows in a micro-batch.", ge=1)
    gradient_checkpointing: bool = knob(False, MACHINE, "Recompute activations to save memory.")
    checkpoint_seconds: float = knob(60.0, MACHINE, "Seconds between checkpoints.", ge=0)

    plan: Plan | None = None  # only in a replay file

    @property
    def from_scratch(self) -> bool:
        return self.arch is not None and self.base is None


# The settings that mean nothing in each kind of job.
_OF_MASKING, _OF_CONTRAST = {"masks", "mask_share"}, {"towers", "second_base", "template"}
_OF_PRETRAINING = {"objective"} | _OF_MASKING | _OF_CONTRAST
_OF_TOWERS = {"pooling", "augment", "image_size", "patch_size", "window_size"}
_OF_LABELS = {
    *("group", "time", "truncate", "effort", "pairs", "head_c", "keep_alignment"),
    *("class_weights", "precision", "unfamiliar_share", "retain", "plan"),
}
_OF_TRAIN = _OF_LABELS | {"label", "task", "prefix", "no_report", "label_smoothing"}
UNUSED = {
    "labels": _OF_PRETRAINING | {"prefix"},
    "translation": _OF_PRETRAINING | _OF_LABELS | _OF_TOWERS,
    "pretraining": _OF_TRAIN | _OF_TOWERS | _OF_CONTRAST,
    "contrast": _OF_TRAIN | _OF_MASKING,
}


def changed_in(settings: Settings, *groups: str) -> list[str]:
    """The names of the settings in `groups` that are not at their defaults."""
    grouped = [f for f in fields(Settings) if f.metadata.get("group") in groups]
    return [f.name for f in grouped if getattr(settings, f.name) != f.default]
