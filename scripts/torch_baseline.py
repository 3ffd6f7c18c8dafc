"""fedken's four benchmark networks in PyTorch, tuned: channels-last, one thread, data in memory."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

CLASSES = 10


def unit(layer: nn.Conv2d | nn.Linear) -> nn.Sequential:
    norm = nn.BatchNorm2d(layer.out_channels) if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d(layer.out_features)
    return nn.Sequential(layer, norm, nn.ReLU(inplace=True))


def classifier(body: list[nn.Module], widths: list[int]) -> nn.Module:
    hidden = [unit(nn.Linear(inputs, outputs)) for inputs, outputs in zip(widths, widths[1:], strict=False)]
    return nn.Sequential(*body, nn.Flatten(), *hidden, nn.Linear(widths[-1], CLASSES))


def stages(window: tuple[int, int], *layers: tuple[int, int, int, int, bool]) -> list[nn.Module]:
    """Each layer is its channels, size, stride and padding, and whether max pooling by `window` follows."""
    body: list[nn.Module] = []
    inputs = 3
    for channels, size, stride, padding, pools in layers:
        body += [unit(nn.Conv2d(inputs, channels, size, stride, padding)), *[nn.MaxPool2d(*window)] * pools]
        inputs = channels
    return body


class Block(nn.Module):
    """A block of a wide residual network. Where the width changes, the shortcut starts after the activation."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.first = unit(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False))
        self.second = nn.Sequential(nn.Dropout(0.3), nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False))
        self.projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        activated = self.activation(images)
        result = self.second(self.first(activated))
        return result.add_(images if self.projection is None else self.projection(activated))


def wide_resnet() -> nn.Module:
    widths = [16] + [32] * 6 + [64] * 6 + [128] * 6
    blocks = [
        Block(inputs, outputs, 1 + (16 < inputs < outputs)) for inputs, outputs in zip(widths, widths[1:], strict=False)
    ]
    end = [nn.BatchNorm2d(128), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)]
    return classifier([nn.Conv2d(3, 16, 3, 1, 1, bias=False), *blocks, *end], [128])


def alexnet() -> nn.Module:
    layers = [
        (64, 11, 4, 2, True),
        (192, 5, 1, 2, True),
        (384, 3, 1, 1, False),
        (256, 3, 1, 1, False),
        (256, 3, 1, 1, True),
    ]
    return classifier([*stages((3, 2), *layers), nn.AdaptiveAvgPool2d(6)], [9216, 4096, 4096])


def digit_cnn() -> nn.Module:
    return classifier(
        stages((2, 2), (64, 5, 1, 2, True), (64, 5, 1, 2, True), (128, 5, 1, 2, False)), [6272, 2048, 512]
    )


def cnn() -> nn.Module:
    return classifier(stages((2, 2), (16, 5, 1, 0, True), (32, 5, 1, 0, True)), [800, 120, 84])


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "cnn": cnn,
    "digit-cnn": digit_cnn,
    "wrn-40-2": wide_resnet,
    "alexnet": alexnet,
}


def images_per_second(name: str, batch: int, side: int, parameters: int, on_gpu: bool) -> float:
    """At the median of three seconds of steps: forward, backward and plain SGD."""
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if on_gpu else "cpu"
    network = NETWORKS[name]().to(device, memory_format=torch.channels_last)
    if sum(tensor.numel() for tensor in network.parameters()) != parameters:
        raise SystemExit(f"the baseline's {name} is not fedken's")
    optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
    images = torch.randn(batch, 3, side, side, device=device).contiguous(memory_format=torch.channels_last)
    labels, ends = torch.arange(batch, device=device) % CLASSES, list[float]()
    # A GPU's steps are only queued, so many are timed together.
    together = 20 if on_gpu else 1
    while len(ends) < 4 or ends[-1] - ends[0] < 3:
        for _ in range(together):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
        torch.get_device_module(device).synchronize()
        ends.append(time.perf_counter())
    return together * batch / statistics.median(later - earlier for earlier, later in pairwise(ends))
