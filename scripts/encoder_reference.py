#!/usr/bin/env python3
"""The features that fedken's must agree with, from transformers, timm and sentence-transformers.
It needs those and onnxruntime.

encoder_reference.py fixtures crates/fedken-cli/tests/command/fixtures/encoders
    writes tiny models with random weights, some inputs, and each library's features for them
encoder_reference.py check PHOTOS TEXTS.csv OWNER/NAME_OR_FOLDER...
    prints the lowest cosine between a published model's features and those of `fedken embed`
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer, models
from tokenizers import Tokenizer, normalizers, pre_tokenizers, processors
from tokenizers.models import WordPiece

PROGRAM = Path(__file__).parents[1] / "target/release/fedken"
TEXT_KINDS = ("bert", "distilbert", "roberta", "xlm-roberta")
TEXTS = ["A cab", "Décade, bad face!", "one\ntwo 3", "be " * 40]
WORDS = [
    "[UNK]",
    "[PAD]",
    "[CLS]",
    "[SEP]",
    "be",
    *"abcdefghijklmnopqrstuvwxyz,!",
    *(f"##{c}" for c in "abcdefghijklmnopqrstuvwxyz"),
]


def features(folder: Path, photos: list[Path], texts: list[str]) -> NDArray[Any]:
    config = json.loads((folder / "config.json").read_text())
    if config.get("model_type") in TEXT_KINDS:
        return SentenceTransformer(str(folder), device="cpu").float().encode(texts)
    images = [Image.open(photo).convert("RGB") for photo in photos]
    if "architecture" in config:
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        model.reset_classifier(0)
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([prepare(image) for image in images])).numpy()
    inputs = hf.AutoImageProcessor.from_pretrained(folder, backend="pil")(images, return_tensors="pt")
    output = hf.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()(**inputs)
    is_resnet = config["model_type"] == "resnet"
    return (output.pooler_output.flatten(1) if is_resnet else output.last_hidden_state[:, 0]).numpy()


def stirred(model: torch.nn.Module) -> Any:
    """Fresh norms, biases and layer scales would hide a mistake in them. Half precision keeps the files small."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            is_factor = tensor.ndim == 1 and name.endswith(("weight", "var", "gamma", "lambda1"))
            spread = (
                0.2 if tensor.ndim == 1 else tensor[0].numel() ** -0.5 * (4 if "pos" in name or "cls" in name else 1.5)
            )
            tensor.copy_(is_factor + spread * torch.randn_like(tensor))
    return model.half().eval()


def write_vision(out: Path) -> None:
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 4}
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    stages = {"embedding_size": 4, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 2, 1, 1]}
    for name, model, processor in [
        (
            "vit",
            hf.ViTForImageClassification(hf.ViTConfig(image_size=16, intermediate_size=40, **sizes)),
            hf.ViTImageProcessor(size={"height": 16, "width": 16}),
        ),
        (
            "dinov2",
            hf.Dinov2Model(hf.Dinov2Config(image_size=28, mlp_ratio=2, **sizes)),
            hf.BitImageProcessor(size={"shortest_edge": 19}, crop_size={"height": 16, "width": 16}, **imagenet),
        ),
        (
            "resnet",
            hf.ResNetForImageClassification(hf.ResNetConfig(**stages)),
            hf.ConvNextImageProcessor(size={"shortest_edge": 40}, crop_pct=0.875, resample=3, **imagenet),
        ),
    ]:
        stirred(model).save_pretrained(out / name)
        processor.save_pretrained(out / name)
    tiny: list[tuple[str, str, int, dict[str, Any]]] = [
        (
            "timm-vit",
            "vit_small_patch14_dinov2",
            12,
            {"img_size": 12, "patch_size": 4, "embed_dim": 64, "depth": 1, "num_heads": 1, "mlp_ratio": 0.5},
        ),
        ("timm-resnet", "resnet18", 40, {"layers": [1, 2, 1, 1], "channels": [4, 6, 8, 12]}),
    ]
    for name, architecture, side, changes in tiny:
        model = stirred(timm.create_model(architecture, num_classes=3, **changes))
        recipe = {
            "input_size": [3, side, side],
            "interpolation": "bicubic",
            "crop_pct": 0.9,
            "mean": [0.4] * 3,
            "std": [0.3] * 3,
        }
        config = {"architecture": architecture, "num_classes": 3, "model_args": changes, "pretrained_cfg": recipe}
        (out / name).mkdir()
        (out / name / "config.json").write_text(json.dumps(config))
        save_file(model.state_dict(), out / name / "model.safetensors")

    graph = hf.AutoModel.from_pretrained(out / "dinov2", dtype=torch.float32, attn_implementation="eager").eval()
    hf.AutoImageProcessor.from_pretrained(out / "dinov2").save_pretrained(out / "onnx")
    with tempfile.TemporaryDirectory() as scratch:
        torch.onnx.export(graph, (torch.zeros(1, 3, 16, 16),), f"{scratch}/raw.onnx", dynamo=False)
        fold = [sys.executable, "-m", "onnxruntime.tools.optimize_onnx_model", "--opt_level", "basic"]
        subprocess.run([*fold, f"{scratch}/raw.onnx", out / "onnx/model.onnx"], check=True)


def write_text(out: Path) -> None:
    pieces = Tokenizer(WordPiece({word: index for index, word in enumerate(WORDS)}, unk_token="[UNK]"))
    pieces.normalizer, pieces.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    pieces.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    common = {"vocab_size": len(WORDS), "max_position_embeddings": 32, "pad_token_id": 1}
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40} | common
    for name, model, pooling in [
        ("bert", hf.BertModel(hf.BertConfig(**sizes)), "mean"),
        ("roberta", hf.RobertaModel(hf.RobertaConfig(**sizes)), "cls"),
        (
            "distilbert",
            hf.DistilBertModel(hf.DistilBertConfig(dim=24, n_layers=2, n_heads=2, hidden_dim=40, **common)),
            "max",
        ),
    ]:
        with tempfile.TemporaryDirectory() as bare:
            stirred(model).save_pretrained(bare)
            hf.PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="[PAD]").save_pretrained(bare)
            steps = [models.Transformer(bare, max_seq_length=24), models.Pooling(24, pooling)]
            whole = SentenceTransformer(modules=steps + [models.Normalize()] * (name == "bert"), device="cpu")
            whole.half().save(str(out / name), create_model_card=False)


def fixtures(out: Path) -> None:
    torch.manual_seed(0)
    (out / "photos").mkdir(parents=True)
    for index, size in enumerate([(37, 23), (9, 14), (52, 61)]):
        Image.fromarray(np.random.default_rng(index).integers(256, size=(*size, 3), dtype=np.uint8)).save(
            out / f"photos/{index}.png"
        )
    with (out / "texts.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([text] for text in ["text", *TEXTS])
    write_vision(out)
    write_text(out)
    photos = sorted((out / "photos").iterdir())
    found = {config.parent.name: features(config.parent, photos, TEXTS) for config in sorted(out.glob("*/config.json"))}
    (out / "features.json").write_text(
        json.dumps({name: rows.astype(float).round(6).tolist() for name, rows in found.items()})
    )


def check(folder: Path, table: Path, sources: list[str]) -> None:
    photos = sorted(folder.iterdir())
    with table.open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    for source in sources:
        model = Path(
            source
            if Path(source).is_dir()
            else snapshot_download(source, allow_patterns=["*.json", "model.safetensors"])
        )
        expected = features(model, photos, texts)
        inputs = [table] if json.loads((model / "config.json").read_text()).get("model_type") in TEXT_KINDS else photos
        lowest = []
        for precision in ("f32", "fast"):
            with tempfile.TemporaryDirectory() as scratch:
                words = [
                    "--weights",
                    str(model),
                    "--set",
                    f"model.precision={precision}",
                    "--out",
                    f"{scratch}/x.npy",
                ]
                run = subprocess.run([PROGRAM, "embed", *inputs, *words], check=True, capture_output=True, text=True)
                if "`model.precision` has no effect" in run.stderr:
                    continue
                pair = [torch.tensor(rows).double() for rows in (np.load(f"{scratch}/x.npy"), expected)]
            lowest.append(f"{precision} {torch.cosine_similarity(*pair).min():.7f}")
        print(source, *lowest, flush=True)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if sys.argv[1:2] == ["fixtures"]:
        fixtures(Path(sys.argv[2]))
    elif sys.argv[1:2] == ["check"]:
        check(Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
    else:
        sys.exit(__doc__)
