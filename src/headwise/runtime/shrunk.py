"""Opens a shrunk model, without torch."""

from functools import partial

from headwise.runtime.cascade import Cascade
from headwise.runtime.decoding import first_step
from headwise.runtime.folder import GRAPH, PROBES, Part, check_part
from headwise.runtime.generator import Generator
from headwise.runtime.graph import GraphRunner
from headwise.runtime.graph_decoding import GraphDecoder
from headwise.runtime.predictor import Predictor
from headwise.runtime.probes import check_probes
from headwise.runtime.running import Outputs, Runner, outputs_for
from headwise.runtime.saved import Saved


def open_shrunk(saved: Saved, device: str, threads: int | None) -> Predictor | Generator:
    for part in saved.manifest.parts.values():
        check_part(saved.folder / part.folder)
    if rules := saved.manifest.generation:
        decoder = GraphDecoder(saved.part_folder, saved.spec, device, threads)
        check_probes(saved.part_folder / PROBES, partial(first_step, decoder, rules))
        return Generator(saved.manifest, saved.tokenizer(), decoder, saved.splits())

    def checked(part: Part, outputs: Outputs) -> Runner:
        folder = saved.folder / part.folder
        runner = GraphRunner(folder / GRAPH, part.spec, outputs, device, threads)
        check_probes(folder / PROBES, runner.everything, part.spec.encoder.image)
        return runner

    manifest = saved.manifest
    runner = checked(saved.part, outputs_for(manifest))
    if (gap := saved.part.sure_gap) is not None:
        fallback = checked(manifest.parts["fallback"], "logits")
        runner = Cascade(runner, fallback, len(manifest.labels), gap)
    model = Predictor(manifest, saved.tokenizer(), runner, saved.splits(), saved.prototypes())
    if second := saved.partner:
        model.partner = Predictor(manifest, second.tokenizer(), checked(second.part, "features"))
    return model
