"""all-MiniLM-L6-v2 behind an OpenAI-style /v1/embeddings. Run with its port as the argument."""

import functools
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


class Model:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Its other threads would spin on the supervisor's core.
        weights = hf_hub_download(MODEL, "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(weights, options)
        self._tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        self.embed = functools.lru_cache(10_000)(self._embed)  # Each query is asked several times.

    def _embed(self, text: str) -> list[float]:
        ids = numpy.array([self._tokenizer.encode(text, padding=None).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return list(self._session.run(None, feed)[0][0].mean(axis=0).tolist())


class Handler(BaseHTTPRequestHandler):
    model: Model

    def do_GET(self) -> None:
        self._answer([{"id": MODEL}])

    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        self._answer([{"index": n, "embedding": self.model.embed(t)} for n, t in enumerate(texts)])

    def _answer(self, data: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())


if __name__ == "__main__":
    Handler.model = Model()
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
