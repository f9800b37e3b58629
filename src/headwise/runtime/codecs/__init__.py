"""One codec for each task: labels to targets, a model's outputs to predictions, and the score."""

from headwise.runtime.codecs.base import Codec, Prediction
from headwise.runtime.codecs.classify import ClassifyCodec
from headwise.runtime.codecs.multilabel import MultiLabelCodec
from headwise.runtime.codecs.regress import RegressCodec
from headwise.runtime.codecs.tag import TagCodec
from headwise.runtime.folder import Card
from headwise.spec.settings import TaskName

__all__ = ["CODECS", "Codec", "Prediction", "codec_for"]

CODECS: dict[TaskName, type[Codec]] = {
    "classify": ClassifyCodec,
    "multilabel": MultiLabelCodec,
    "regress": RegressCodec,
    "tag": TagCodec,
}


def codec_for(card: Card) -> Codec:
    return CODECS[card.task](card)
