"""The peer for embedding: sentence-transformers with its defaults, from file to file."""

import sys

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer

base, data, out = sys.argv[1:]
texts = pd.read_csv(data, dtype=str, keep_default_na=False)["text"].tolist()
np.save(out, SentenceTransformer(base, device="cpu").encode(texts))
