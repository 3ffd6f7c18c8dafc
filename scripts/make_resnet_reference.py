#!/usr/bin/env python3
"""Writes torchvision's ResNet-18 features for weights and images that follow a formula, which the tests repeat.

scripts/make_resnet_reference.py crates/fedken-cli/tests/command/fixtures/resnet18.json
"""

import json
import math
import sys
from pathlib import Path

import torch
from torchvision.models import resnet18


def scatter(start: int, count: int) -> torch.Tensor:
    index = torch.arange(start, start + count)
    return (((index % 10_007) ** 2 * 7919 + index * 104_729 + index // 10_007) % 10_007).double() / 10_007


def main(out: Path) -> None:
    model = resnet18().eval()
    model.fc = torch.nn.Identity()
    tensors = {name: tensor for name, tensor in sorted(model.state_dict().items()) if tensor.ndim > 0}
    start = 0
    for name, tensor in tensors.items():
        if tensor.ndim > 1:
            level, spread = 0.0, 4 / math.sqrt(tensor[0].numel())
        else:
            level, spread = (1.0, 1.0) if name.endswith(("weight", "var")) else (0.0, 0.2)
        tensor.copy_((level + spread * (scatter(start, tensor.numel()) - 0.5)).view(tensor.shape))
        start += tensor.numel()

    pixels = (256 * scatter(0, 2 * 64 * 64 * 3)).floor().float().view(2, 64, 64, 3)
    images = (pixels / 255 - torch.tensor([0.4, 0.5, 0.6])) / torch.tensor([0.2, 0.3, 0.25])
    with torch.no_grad():
        features = [round(value, 5) for value in model(images.permute(0, 3, 1, 2)).flatten().tolist()]
    shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
    out.write_text(json.dumps({"shapes": shapes, "features": features}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
