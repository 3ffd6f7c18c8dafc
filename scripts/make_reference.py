#!/usr/bin/env python3
"""Computes, in PyTorch and scikit-learn, the answers that the Rust tests compare with.

Each algorithm is written here from its paper, on a case so small that a client's data is one
batch. Weights and pixels come from formulas that the Rust tests repeat.

    scripts/make_reference.py > crates/fedken/src/simulation/tests/reference.json
"""

import copy
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from torch import Tensor, nn

LABELS = [[0, 1] * 4, [1, 1, 1, 1, 1, 2, 2, 2, 2], [0, 0, 0, 1, 2, 2]]
ROUNDS, EPOCHS, RATE, MOMENTUM, DECAY = 3, 2, 0.1, 0.5, 0.01
State = dict[str, Tensor]


def scatter(index: int) -> float:
    """A fixed sequence in [0, 1) that looks random."""
    return (index * index * 7919 + index * 104729) % 10007 / 10007


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.conv_norm = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.branch = nn.Conv2d(4, 4, 1, bias=False)
        self.dense, self.dense_norm = nn.Linear(16, 6), nn.BatchNorm1d(6)
        self.out = nn.Linear(6, 3)
        numbers = count()
        with torch.no_grad():
            for name, weight in self.named_parameters():
                if "norm" not in name:
                    # In the order of fedken's matrices, whose last axis is the output.
                    view = weight.permute(2, 3, 1, 0) if weight.dim() == 4 else weight.t()
                    values = [scatter(next(numbers)) - 0.5 for _ in range(weight.numel())]
                    view.copy_(torch.tensor(values).view(view.shape))

    def body(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(F.relu(self.conv_norm(self.conv(x))), 2)
        return F.adaptive_avg_pool2d(x + self.branch(x), 2).permute(0, 2, 3, 1).flatten(1)

    def neck(self, x: Tensor) -> Tensor:
        return F.relu(self.dense_norm(self.dense(x)))

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.neck(self.body(x)))


def frozen(net: Net) -> Net:
    return copy.deepcopy(net).eval().requires_grad_(False)


def zeros(net: Net) -> State:
    return {name: torch.zeros_like(weight) for name, weight in net.named_parameters()}


def distance(net: Net, anchor: Net) -> Tensor:
    return torch.stack(
        [(a - b).square().sum() for a, b in zip(net.parameters(), anchor.parameters(), strict=True)]
    ).sum()


@dataclass
class Client:
    x: Tensor
    y: Tensor
    visible: list[int]
    main: Net = field(default_factory=Net)
    second: Net = field(default_factory=Net)
    head: nn.Linear = field(default_factory=lambda: nn.Linear(6, 3))
    control: State = field(default_factory=lambda: zeros(Net()))

    temperature: float | None = None
    balanced: bool = False

    def loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """Cross-entropy as this client computes it, also on another's samples."""
        hidden = torch.tensor([0.0 if label in self.visible else -math.inf for label in range(3)])
        held = torch.isin(y, self.y)
        if self.temperature:
            logits = logits / logits[:, self.visible].norm(dim=1, keepdim=True) / self.temperature
        if self.balanced:
            hidden += torch.bincount(self.y, minlength=3).clamp(min=1).log()
        return F.cross_entropy((logits + hidden)[held], y[held], reduction="sum") / len(y)


def make_clients(masked: bool) -> list[Client]:
    clients, numbers = [], count(1000)
    for labels in LABELS:
        pixels = torch.tensor([int(scatter(next(numbers)) * 256) for _ in range(len(labels) * 108)])
        x = (pixels.view(-1, 6, 6, 3).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
        clients.append(Client(x, torch.tensor(labels), sorted(set(labels)) if masked else [0, 1, 2]))
        nn.init.zeros_(clients[-1].head.weight)
        nn.init.zeros_(clients[-1].head.bias)
    return clients


class Federation:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self.name = settings, settings["algorithm.name"]
        self.clients = make_clients(settings.get("training.mask_external_classes", True))
        for client in self.clients:
            client.temperature = settings.get("training.logit_norm")
            client.balanced = settings.get("training.balance_classes", False)
        self.shared = {name: value for name, value in Net().state_dict().items() if self.is_averaged(name)}
        self.control, self.first, self.second = zeros(Net()), zeros(Net()), zeros(Net())
        self.momentum = 0.0 if self.name == "scaffold" else MOMENTUM

    def is_averaged(self, tensor: str) -> bool:
        if self.name == "local" or "num_batches" in tensor:
            return False
        if self.name in ("fedbn", "fed-co2"):
            return "norm" not in tensor or ("running" in tensor and "algorithm.norm_statistics" in self.settings)
        return not (self.name in ("fedper", "copa", "fedrep", "fedbabu") and tensor.startswith("out"))

    def fit(
        self, weights: Iterable[Tensor], loss: Callable[[], Tensor], epochs: int = EPOCHS, rate: float = RATE
    ) -> list[float]:
        rule, losses = self.settings.get("training.optimizer"), []
        optimizer = torch.optim.SGD(weights, rate, self.momentum, weight_decay=DECAY, nesterov=rule == "nesterov")
        for _ in range(epochs):
            optimizer.zero_grad()
            value = loss()
            value.backward()
            optimizer.step()
            losses.append(value.item())
        return losses

    def train(self, client: Client, peers: list[Client], round_index: int) -> list[float]:
        net, x, y = client.main, client.x, client.y
        start, other = frozen(net), frozen(client.second)
        inner = [weight for name, weight in net.named_parameters() if not name.startswith("out")]

        def plain(model: Net = net) -> Tensor:
            return client.loss(model(x), y)

        def moon() -> Tensor:
            features = net.neck(net.body(x))
            near, far = (F.cosine_similarity(features, model.neck(model.body(x))) / 0.5 for model in (start, other))
            return client.loss(net.out(features), y) - (near.exp() / (near.exp() + far.exp())).log().mean()

        def fedrod() -> Tensor:
            features = net.neck(net.body(x))
            generic = net.out(features)
            balanced = F.cross_entropy(generic + torch.bincount(y, minlength=3).log(), y)
            return balanced + client.loss(generic.detach() + client.head(features.detach()), y)

        def copa() -> Tensor:
            features = net.neck(net.body(x))
            return client.loss(net.out(features), y) + sum(peer.loss(peer.main.out(features), y) for peer in peers)

        def mutual(student: Net, teacher: Net) -> Tensor:
            logs = [model(x)[:, client.visible].log_softmax(1) for model in (student, teacher)]
            return F.kl_div(logs[0], logs[1], reduction="batchmean", log_target=True)

        def through_peers(model: Net) -> Tensor:
            body = model.body(x)
            heads = peers if self.settings.get("algorithm.inter_client") else []
            others = sum(peer.loss(peer.second.out(peer.second.neck(body)), y) for peer in heads)
            return client.loss(model.out(model.neck(body)), y) + others

        def exposure() -> Tensor:
            outliers = torch.cat([peer.x[~torch.isin(peer.y, y)] for peer in self.clients])
            if not len(outliers):
                return plain()
            logits = net(torch.cat([x, outliers]))
            return client.loss(logits[: len(x)], y) - 0.5 * logits[len(x) :, client.visible].log_softmax(1).mean()

        match self.name:
            case "fedprox":
                return self.fit(net.parameters(), lambda: plain() + 0.7 / 2 * distance(net, start))
            case "moon":
                losses = self.fit(net.parameters(), moon if round_index else plain)
                client.second = copy.deepcopy(net)
                return losses
            case "fedrod":
                return self.fit([*net.parameters(), *client.head.parameters()], fedrod)
            case "copa":
                return self.fit(net.parameters(), copa)
            case "fed-co2":
                losses = []
                if self.settings.get("algorithm.intra_client") and round_index:
                    losses = self.fit(net.parameters(), lambda: mutual(net, other), 1)
                    self.fit(client.second.parameters(), lambda: mutual(client.second, start), 1)
                self.fit(client.second.parameters(), lambda: through_peers(client.second))
                return losses + self.fit(net.parameters(), lambda: through_peers(net))
            case "ditto":
                self.fit(net.parameters(), plain)
                personal = client.second
                return self.fit(personal.parameters(), lambda: plain(personal) + 0.1 / 2 * distance(personal, start))
            case "fedrep":
                return self.fit(net.out.parameters(), plain, 5) + self.fit(inner, plain)
            case "fedbabu":
                return self.fit(inner, plain)
            case "scaffold":
                hooks = [
                    weight.register_hook(
                        lambda gradient, name=name: gradient - client.control[name] + self.control[name]
                    )
                    for name, weight in net.named_parameters()
                ]
                losses = self.fit(net.parameters(), plain)
                for hook, (name, before), after in zip(hooks, start.named_parameters(), net.parameters(), strict=True):
                    hook.remove()
                    client.control[name] += (before - after.detach()) / (EPOCHS * RATE) - self.control[name]
                return losses
        return self.fit(net.parameters(), exposure if "unknown.regularizer" in self.settings else plain)

    def aggregate(self, clients: list[Client]) -> None:
        sizes = [1 if self.name == "scaffold" else len(client.y) for client in clients]
        for name, old in self.shared.items():
            values = [client.main.state_dict()[name] * size for client, size in zip(clients, sizes, strict=True)]
            new = torch.stack(values).sum(0) / sum(sizes)
            if "running" not in name:
                new = old + self.settings.get("server.learning_rate", 1) * (new - old)
            if "running" not in name and self.name == "fedavgm":
                self.first[name] = 0.9 * self.first[name] + (old - new)
                new = old - self.first[name]
            if "running" not in name and self.name == "fedadam":
                self.first[name] = 0.9 * self.first[name] + 0.1 * (new - old)
                self.second[name] = 0.99 * (self.second[name] + 1e-6) + 0.01 * (new - old) ** 2 - 1e-6
                new = old + 0.01 * self.first[name] / ((self.second[name] + 1e-6).sqrt() + 1e-3)
            self.shared[name] = new
        self.control = {name: torch.stack([c.control[name] for c in clients]).mean(0) for name in self.control}
        for client in [*self.clients, *clients]:
            client.main.load_state_dict(self.shared, strict=False)

    def predictor(self, client: Client) -> Callable[[Tensor], Tensor]:
        net = client.main
        if self.name in ("fedbn", "fed-co2") and "algorithm.norm_statistics" not in self.settings:
            net.conv_norm.momentum = net.dense_norm.momentum = 1.0
            net(client.x)
        before = frozen(net)
        if self.name in ("fedbabu", "blend") or "training.fine_tune_epochs" in self.settings:
            self.fit(net.parameters(), lambda: client.loss(net(client.x), client.y), 5, RATE / 10)
        main, second = frozen(net), frozen(client.second)

        def logits(x: Tensor) -> Tensor:
            features = main.neck(main.body(x))
            match self.name:
                case "fed-co2":
                    return main(x) + second(x)
                case "blend":
                    return (main(x) + before(x)) / 2
                case "ditto":
                    return second(x)
                case "fedrod":
                    return main(x) + client.head(features)
                case "copa":
                    held = torch.tensor([[label in peer.visible for label in range(3)] for peer in self.clients])
                    return (torch.stack([peer.main.out(features) for peer in self.clients], 1) * held).sum(
                        1
                    ) / held.sum(0)
            return main(x)

        return lambda x: logits(x)[:, client.visible]

    def run(self) -> dict[str, Any]:
        trainers, losses = self.clients, []
        if self.name == "pooled":
            trainers = [Client(torch.cat([c.x for c in trainers]), torch.cat([c.y for c in trainers]), [0, 1, 2])]
        for round_index in range(ROUNDS):
            # Peers' layers as they were when the round began; in the first round none has sent any.
            published = [Client(c.x, c.y, c.visible, frozen(c.main), frozen(c.second)) for c in trainers if round_index]
            means = []
            for index, client in enumerate(trainers):
                means.append(np.mean(self.train(client, published[:index] + published[index + 1 :], round_index)))
            losses.append(np.mean(means))
            self.aggregate(trainers)
        predictors = [self.predictor(client) for client in self.clients]
        probe = self.clients[0].x[:2]
        result = {"settings": self.settings, "logits": rounded(torch.cat([f(probe).flatten() for f in predictors]))}
        if self.name != "scaffold":  # fedken's loss holds the correction too, as a linear term
            result["losses"] = rounded(losses)
        if self.settings == {"algorithm.name": "fed-co2"}:
            result["scores"] = scores(predictors[2], probe)
        return result


def scores(logits: Callable[[Tensor], Tensor], x: Tensor) -> dict[str, list[float]]:
    x = x.clone().requires_grad_()
    (logits(x) / 10).log_softmax(1).max(1).values.sum().backward()
    assert x.grad is not None
    nudged = x + 0.05 / 0.25 * x.grad.sign()
    return {
        "msp": rounded(-logits(x).log_softmax(1).max(1).values),
        "energy": rounded(-2 * (logits(x) / 2).logsumexp(1)),
        "odin": rounded(-(logits(nudged) / 10).log_softmax(1).max(1).values),
    }


def measures(rng: np.random.Generator, knowns: int, unknowns: int, levels: int) -> dict[str, list[float]]:
    known, unknown = rng.integers(levels, size=knowns), rng.integers(levels // 4, levels + levels // 4, size=unknowns)
    score, is_unknown = np.concatenate([known, unknown]), np.arange(knowns + unknowns) >= knowns
    alarms, caught, _ = roc_curve(is_unknown, score, drop_intermediate=False)
    weight = np.where(is_unknown, knowns / 5 / unknowns, 1)
    values = [
        roc_auc_score(is_unknown, score),
        average_precision_score(~is_unknown, -score, sample_weight=weight),
        1 - caught[alarms <= 0.05].max(),
        alarms[caught >= 0.95].min(),
        average_precision_score(~is_unknown, -score),
        average_precision_score(is_unknown, score),
    ]
    return {"known": known.tolist(), "unknown": unknown.tolist(), "values": rounded(values)}


def rounded(values: Any) -> list[float]:
    return [round(value.item() if isinstance(value, Tensor) else float(value), 7) for value in values]


def main() -> None:
    torch.set_default_dtype(torch.float64)
    names = [
        "local",
        "fedavg",
        "fedper",
        "fedbn",
        "moon",
        "fedrod",
        "copa",
        "fed-co2",
        "ditto",
        "fedrep",
        "fedbabu",
        "fedavgm",
        "fedadam",
        "pooled",
    ]
    both = {"algorithm.intra_client": True, "algorithm.inter_client": True}
    variants: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in names] + [
        ("blend", {"server.optimizer": "average"}),
        ("fedavg", {"server.learning_rate": 1.5}),
        ("fedavg", {"training.balance_classes": True}),
        ("fedper", {"training.logit_norm": 0.5}),
        ("fedprox", {"algorithm.mu": 0.7}),
        ("scaffold", {"training.momentum": 0}),
        ("fedbn", {"algorithm.norm_statistics": "shared"}),
        ("fed-co2", {"algorithm.intra_client": True}),
        ("fed-co2", {"algorithm.inter_client": True}),
        ("fed-co2", both),
        ("fed-co2", both | {"training.mask_external_classes": False}),
        ("fedrod", {"training.mask_external_classes": False}),
        ("fedavg", {"training.optimizer": "nesterov", "training.fine_tune_epochs": 5}),
        ("fedper", {"unknown.regularizer": "real-external"}),
    ]
    runs = [Federation({"algorithm.name": name} | settings).run() for name, settings in variants]
    rng = np.random.default_rng(0)
    cases = [measures(rng, *sizes) for sizes in [(40, 20, 8), (23, 61, 1000), (7, 3, 4), (1, 1, 1)]]
    runs_text, cases_text = (",\n".join(json.dumps(item) for item in items) for items in (runs, cases))
    print(f'{{"runs": [\n{runs_text}\n], "measures": [\n{cases_text}\n]}}')


if __name__ == "__main__":
    main()
