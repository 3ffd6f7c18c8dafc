"""Personalized federated learning, with models that say "unknown".

>>> run = fedken.train("sites", out="run", set={"training.rounds": 50})
>>> run.summary["accuracy"]
>>> run.model("east").predict(images)
"""

from fedken._native import __version__
from fedken.detection import Calibration, Detector
from fedken.embedding import embed
from fedken.errors import FedkenError, InputError, MachineError
from fedken.model import Model, Prediction, Predictions, load
from fedken.runs import Run, compare, demo, evaluate, inspect, train

__all__ = [
    "Calibration",
    "Detector",
    "FedkenError",
    "InputError",
    "MachineError",
    "Model",
    "Prediction",
    "Predictions",
    "Run",
    "__version__",
    "compare",
    "demo",
    "embed",
    "evaluate",
    "inspect",
    "load",
    "train",
]
