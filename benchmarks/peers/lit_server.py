"""The peer for serving: LitServe with batching, over transformers or ONNX Runtime int8."""

import sys

import litserve
import numpy as np
from engines import opened


class Classifier(litserve.LitAPI):
    def __init__(self, engine, model):
        super().__init__(max_batch_size=16, batch_timeout=0.005)
        self.engine, self.model = engine, model

    def setup(self, device):
        if self.engine != "transformers":
            self.logits = opened(self.engine, self.model, [], 1)[0]
            return
        import torch
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(self.model)

        @torch.inference_mode()
        def logits(texts):
            batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            return model(**batch).logits.numpy()

        self.logits = logits

    def decode_request(self, request):
        return request["inputs"]

    def predict(self, texts):
        odds = np.exp(self.logits(texts))
        return (odds / odds.sum(axis=1, keepdims=True)).tolist()


if __name__ == "__main__":
    engine, model, _, port = sys.argv[1:]
    server = litserve.LitServer(Classifier(engine, model), accelerator="cpu", timeout=False)
    server.run(host="127.0.0.1", port=int(port), log_level="error", generate_client_file=False)
