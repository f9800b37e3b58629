"""What `inspect` found, as text and as a picture."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from headwise.report.findings import wrapped
from headwise.report.terminal import aligned

PICTURES = (".png", ".svg", ".pdf")
_SHADES = " .:-=+*#%@"
_MEASURES = {
    "flops": ("Forward pass, GFLOP", 1e-9),
    "seconds": ("Forward pass, measured ms", 1e3),
    "activation_bytes": ("Activations kept for training, MB", 1e-6),
}


def _sketch(picture: Mapping[str, Any]) -> Iterator[str]:
    values = np.array(picture["values"])
    last = picture["first"] + values.shape[1] - 1
    across = f"{picture['x']} across ({picture['first']} to {last})"
    yield f"\nPositions: {picture['y']} down, {across}. --plot draws it."
    shown = values[:: -(-len(values) // 12), :: -(-values.shape[1] // 64)]
    levels = (shown - shown.min()) / (np.ptp(shown) or 1) * (len(_SHADES) - 1)
    yield from (
        "  |" + "".join(_SHADES[n] for n in row) + "|" for row in levels.round().astype(int)
    )


def cost_lines(report: Mapping[str, Any]) -> Iterator[str]:
    body, counts = report["spec"]["encoder"], report["parameters"]
    parts = [
        part
        for part in counts
        if counts[part] or any(at["flops"][part] for at in report["lengths"])
    ]
    mixers = ", ".join(dict.fromkeys(layer["mixer"]["kind"] for layer in body["pattern"]))
    decoder = report["spec"].get("decoder")
    layers = f"{body['layers']} + {decoder['layers']}" if decoder else body["layers"]
    if image := body.get("image"):
        stages = " + ".join(map(str, image["stages"]))
        mixers = f"windows of {image['window']}, in stages of {stages}" if stages else mixers
        yield f"Images of {image['size']} pixels, in patches of {image['patch']}."
    yield f"{layers} layers, {body['width']} wide, {body['heads']} heads; attention: {mixers}.\n"
    titles = [part.replace("_", "-").replace("other", "norms, rest") for part in parts]
    table = [["", *titles, "all"]]
    table.append(
        ["Parameters", *(f"{n:,}" for n in [*map(counts.get, parts), sum(counts.values())])]
    )
    for key, (title, unit) in _MEASURES.items():
        table.append([title, *[""] * (len(parts) + 1)])
        for at in report["lengths"]:
            values = [*(at[key][part] for part in parts), sum(at[key].values())]
            table.append(
                [
                    "  an image" if image else f"  {at['tokens']:,} tokens",
                    *(f"{unit * n:,.2f}" for n in values),
                ]
            )
    yield from aligned(table)
    yield f"One at a time, in fp32, on {report['device']}."
    if report["positions"]:
        yield from _sketch(report["positions"])
    if data := report.get("data"):
        sizes = ", ".join(f"{name} {count:,}" for name, count in data["tokens"].items())
        yield f"\nTokens in {data['texts']:,} texts: {sizes}."
        yield from wrapped(data["advice"])


def draw_positions(picture: Mapping[str, Any], path: Path, form: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    values, first = np.array(picture["values"]), picture["first"] - 0.5
    figure = Figure((8, 4.5), layout="constrained")
    axes, reach = figure.subplots(), np.quantile(np.abs(values), 0.995) or 1
    extent = first, first + values.shape[1], len(values) - 0.5, -0.5
    image = axes.imshow(
        values,
        "RdBu_r",
        vmin=-reach,
        vmax=reach,
        extent=extent,
        aspect="auto",
        interpolation="nearest",
    )
    axes.set(xlabel=picture["x"], ylabel=picture["y"], title="Position encoding")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(image, label="score" if picture["y"] == "head" else "value")
    figure.savefig(path, format=form, dpi=120)
