#!/usr/bin/env python3
"""Prints the images a second of a vision transformer in PyTorch and in onnxruntime, on one thread at 224 px.

scripts/encoder_baseline.py facebook/dinov2-small
"""

import io
import json
import sys
import time
from collections.abc import Callable

import onnxruntime
import torch
from transformers import AutoModel

BATCH = 4


def best_rate(run: Callable[[], object]) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return BATCH / min(seconds() for _ in range(6))


def main(repository: str) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model, images, graph = AutoModel.from_pretrained(repository).eval(), torch.randn(BATCH, 3, 224, 224), io.BytesIO()
    torch.onnx.export(model, (images,), graph, input_names=["images"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    in_onnx = best_rate(lambda: session.run(None, {"images": images.numpy()}))
    print(json.dumps({"pytorch": best_rate(lambda: model(images)), "onnxruntime": in_onnx}))


if __name__ == "__main__":
    main(sys.argv[1])
