"""Scores a labelled file on a schedule, through the batches that answer callers."""

import time
from pathlib import Path

from headwise import console
from headwise.data.examples import Examples
from headwise.errors import InputError
from headwise.runtime.evaluation import unseen_rows
from headwise.serving.models import WRITING, Served
from headwise.serving.service import Service

_TEXTS_AT_ONCE = 256


class Canary:
    """It is for each model whose columns and labels fit the file."""

    def __init__(self, service: Service, path: Path, every_seconds: float) -> None:
        self._service, self._every_seconds = service, every_seconds
        self._rows: dict[str, Examples] = {}
        causes = []
        for name, served in service.models.served.items():
            try:
                if served.task in ("embed", *WRITING):
                    raise InputError("It gives no labels.")
                self._rows[name] = served.predictor.labelled(path)[0]
                unseen_rows(self._rows[name], served.predictor.splits, False)
            except InputError as error:
                self._rows.pop(name, None)
                cause = str(error).replace("Name one with --text.", "").strip()  # no flag of serve
                causes.append(f"--canary cannot score {name}: {cause}")
        if not self._rows:
            raise InputError(causes[0])
        for cause in causes:
            console.warn(cause)

    def score_if_due(self) -> None:
        """A new version is due at once."""
        for name, rows in self._rows.items():
            served = self._service.models.served[name]
            if time.time() >= served.canary.get("time", 0) + self._every_seconds:
                try:
                    served.canary = self._score(served, rows)
                except Exception as error:  # the server goes on, and the gauge goes
                    served.canary = {"time": time.time()}
                    console.warn(f"{name}: the canary could not be scored: {error}")

    def _score(self, served: Served, rows: Examples) -> dict[str, object]:
        model, answers = served.predictor, []
        rows = unseen_rows(rows.spelled_as(model.card.labels), model.splits, False)[0]
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            texts = rows.texts[start : start + _TEXTS_AT_ONCE]
            tokens = model.tokenizer.encode(texts)
            outputs = self._service.batcher.submit(model.runner, tokens).result()
            answers += model.codec.answers(model.read(outputs, tokens).logits, texts)
        metrics, headline = model.codec.metrics(rows.labels, answers), model.codec.headline
        console.say(f"{served.name} {served.version}: canary {headline} {metrics[headline]:.3f}.")
        return {"metrics": metrics, "rows": len(rows), "time": time.time()}
