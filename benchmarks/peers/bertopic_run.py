"""The peer for topics: BERTopic with its defaults, and stop words kept out of its keywords."""

import json
import sys

import pandas as pd
from bertopic import BERTopic
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import CountVectorizer
from umap import UMAP

data, base, seed = sys.argv[1:]
texts = pd.read_csv(data, dtype=str, keep_default_na=False)["text"].tolist()
model = BERTopic(
    embedding_model=SentenceTransformer(base, device="cpu"),
    umap_model=UMAP(15, 5, metric="cosine", min_dist=0.0, low_memory=False, random_state=int(seed)),
    vectorizer_model=CountVectorizer(stop_words="english"),
)
assignments, _ = model.fit_transform(texts)
topics = [
    {"id": topic, "keywords": [word for word, _ in words]}
    for topic, words in model.get_topics().items()
    if topic >= 0
]
print(json.dumps({"topics": topics, "assignments": [*map(int, assignments)]}))
