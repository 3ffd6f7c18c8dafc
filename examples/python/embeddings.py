"""Any PyTorch model's embeddings go through fedken. Needs torch and timm.

python examples/python/embeddings.py SITES    # SITES/SITE/CLASS/*.jpg
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.datasets import ImageFolder

import fedken

model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@torch.no_grad()
def embed(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    photos = ImageFolder(folder, transform)
    embeddings = torch.cat([model(batch) for batch, _ in torch.utils.data.DataLoader(photos, batch_size=16)])
    return embeddings.numpy(), np.array(photos.classes)[photos.targets]


sites = {folder.name: embed(folder) for folder in sorted(Path(sys.argv[1]).iterdir()) if folder.is_dir()}
run = fedken.train(sites, out="embeddings-run")
print(f"accuracy {run.summary['accuracy']:.1%}")

noise = model(torch.randn(1, 3, 224, 224)).detach().numpy()
print(run.model(run.clients[0]).predict(noise)[0])
