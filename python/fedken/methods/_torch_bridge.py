"""Runs a `TorchClient` for the native half, which holds every tensor between calls and makes one call at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fedken.errors import InputError
from fedken.methods._arrays import Packed
from fedken.methods._torch_client import Batch, TorchClient

_Sides = list[int]
_ORDINARY, _NORM_AFFINE, _NORM_STATISTIC = range(3)

# The bytes are only ever copied from.
warnings.filterwarnings("ignore", "The given buffer is not writable", module=__name__)


def _tensor(packed: Packed) -> Tensor:
    return torch.frombuffer(packed[0], dtype=torch.float32).view(-1, packed[1])


def _packed(tensor: Tensor, columns: int) -> Packed:
    return tensor.detach().to("cpu", torch.float32).numpy().tobytes(), columns


def _state(network: nn.Module) -> dict[str, Tensor]:
    """Counters and other whole numbers cannot be averaged, so they stay out."""
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name: tensor for name, tensor in tensors if tensor.is_floating_point() and tensor.numel()}


def _all_packed(network: nn.Module) -> list[Packed]:
    return [_packed(tensor, tensor.numel()) for tensor in _state(network).values()]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


class Bridge:
    def __init__(self, client: TorchClient) -> None:
        self.client, self._name = client, type(client).__name__
        self._networks: dict[tuple[int, ...], tuple[nn.Module, list[tuple[Tensor, Tensor]]]] = {}

    def inputs(self, sides: _Sides, rows: Tensor) -> Tensor:
        rows = rows.to(self.client.device)
        if sides[:2] == [1, 1]:
            return rows.clone()
        return rows.view(-1, *sides).permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)

    def _new(self, sides: _Sides, seed: int) -> nn.Module:
        height, width, channels = sides
        with _seeded(seed):
            network = self.client.network((channels,) if sides[:2] == [1, 1] else (channels, height, width))
            if not isinstance(network, nn.Module):
                raise InputError(f"{self._name}.network must give a torch.nn.Module, and gave {network!r}")
            # Lazy layers take their shapes from a first input.
            self._forward(network.to(self.client.device), sides, torch.zeros(2, height * width * channels))
        return network

    def _forward(self, network: nn.Module, sides: _Sides, rows: Tensor) -> Tensor:
        with torch.no_grad():
            features = network.eval()(self.inputs(sides, rows))
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(rows):
            found = f"the shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            raise InputError(
                f"the network of {self._name} gave {found}; end it with one vector an input, as nn.Flatten does"
            )
        return features

    def _loaded(self, sides: _Sides, tensors: list[Packed]) -> nn.Module:
        if tuple(sides) not in self._networks:
            network = self._new(sides, 0)
            counters = [(own, own.clone()) for own in network.buffers() if not own.is_floating_point()]
            self._networks[tuple(sides)] = network, counters
        network, counters = self._networks[tuple(sides)]
        with torch.no_grad():
            for own, given in zip(_state(network).values(), tensors, strict=True):
                own.copy_(_tensor(given).view(own.shape))
            # One module serves every site, and none may find what another left.
            for own, first in counters:
                own.copy_(first)
        return network

    def layout(self, sides: _Sides) -> tuple[list[tuple[str, int, int]], int]:
        network = self._new(sides, 0)

        def kind(name: str, tensor: Tensor) -> int:
            if not isinstance(tensor, nn.Parameter):
                return _NORM_STATISTIC
            is_norm = isinstance(network.get_submodule(name.rpartition(".")[0]), nn.modules.batchnorm._BatchNorm)
            return _NORM_AFFINE if is_norm else _ORDINARY

        width = self._forward(network, sides, torch.zeros(2, sides[0] * sides[1] * sides[2])).shape[1]
        return [(name, kind(name, tensor), tensor.numel()) for name, tensor in _state(network).items()], width

    def initial(self, sides: _Sides, seed: int) -> list[Packed]:
        return _all_packed(self._new(sides, seed))

    def features(self, sides: _Sides, tensors: list[Packed], inputs: Packed) -> Packed:
        features = self._forward(self._loaded(sides, tensors), sides, _tensor(inputs))
        return _packed(features, features.shape[1])

    def begin(
        self,
        sides: _Sides,
        tensors: list[tuple[Packed, bool]],
        visible: list[int],
        optimizer: tuple[Any, ...],
        seed: int,
    ) -> "_Lesson":
        network = self._loaded(sides, [tensor for tensor, _ in tensors[:-2]])
        head = [nn.Parameter(_tensor(tensor).to(self.client.device, copy=True)) for tensor, _ in tensors[-2:]]
        pairs = zip([*_state(network).values(), *head], tensors, strict=True)
        # What the user froze stays frozen.
        free = [
            (own, is_trained) for own, (_, is_trained) in pairs if isinstance(own, nn.Parameter) and own.requires_grad
        ]
        settings = dict(zip(("lr", "weight_decay", "momentum", "nesterov", "adam"), optimizer, strict=True))
        stepper = self.client.optimizer([own for own, is_trained in free if is_trained], settings)
        return _Lesson(
            self, sides, network, head, visible, stepper, [own for own, is_trained in free if not is_trained], seed
        )


class _Lesson:
    """One phase of one site's training."""

    def __init__(
        self,
        bridge: Bridge,
        sides: _Sides,
        network: nn.Module,
        head: list[nn.Parameter],
        visible: list[int],
        optimizer: torch.optim.Optimizer,
        held: list[nn.Parameter],
        seed: int,
    ) -> None:
        self._bridge, self._sides, self._network, self._head = bridge, sides, network.train(), head
        self._optimizer, self._held, self._random = optimizer, held, torch.get_rng_state()
        self._visible = None if len(visible) == head[1].numel() else torch.tensor(visible, device=head[1].device)
        self._start = {name: own.detach().clone() for name, own in network.named_parameters()}
        for own in held:
            own.requires_grad_(False)
        torch.manual_seed(seed)

    def step(self, rows: Packed, labels: list[int]) -> float:
        inputs, (weight, bias) = self._bridge.inputs(self._sides, _tensor(rows)), self._head
        features = self._network(inputs)
        logits = torch.addmm(bias, features, weight)
        logits = logits if self._visible is None else logits.index_select(1, self._visible)
        batch = Batch(inputs, torch.tensor(labels, device=inputs.device), features, logits, self._network, self._start)
        loss = self._bridge.client.loss(batch)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()

    def end(self) -> list[Packed]:
        torch.set_rng_state(self._random)
        for own in self._held:
            own.requires_grad_(True)
        return _all_packed(self._network) + [_packed(own, own.shape[1]) for own in self._head]
