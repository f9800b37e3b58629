"""Every setting of the server, once: these fields are the flags and the Python keywords."""

from dataclasses import dataclass

from headwise.spec.settings import MACHINE, knob

KEY_VARIABLE = "HEADWISE_API_KEY"
ADDRESS, LIMITS, WATCHING = "Address", "Limits", "Monitoring"


@dataclass(frozen=True)
class ServerSettings:
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    host: str = knob("127.0.0.1", ADDRESS, f"Beyond loopback, it needs {KEY_VARIABLE}.")
    port: int = knob(8000, ADDRESS, "0 takes a free one.", ge=0, le=65535)
    no_key: bool = knob(False, ADDRESS, "Answer anyone who can reach the host, without a key.")

    max_body: int = knob(2_000_000, LIMITS, "Bytes in a request.", ge=100)
    max_upload: int = knob(20_000_000, LIMITS, "Bytes in a request of images.", ge=100)
    max_batch: int = knob(256, LIMITS, "Texts or images in a request.", ge=1)
    max_text: int = knob(200_000, LIMITS, "Characters in a text.", ge=1)
    max_new_tokens: int = knob(512, LIMITS, "Tokens that a caller may ask for.", ge=1)
    max_queue: int = knob(256, LIMITS, "Requests under way; more get 429.", ge=1)

    canary: str | None = knob(None, WATCHING, "Labelled file, scored on a schedule.")
    canary_every: str = knob("10m", WATCHING, "How often: 30s, 10m, 1h.")
    log_texts: float = knob(0.0, WATCHING, "Share of texts logged with answers.", ge=0, le=1)

    device: str = knob("auto", MACHINE, "auto, cpu, cuda, cuda:N, mps, tensorrt or openvino.")
    threads: int | None = knob(None, MACHINE, "CPU threads.", ge=1, le=1024)
