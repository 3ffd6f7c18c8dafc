"""Methods of your own: a detector, a rule of aggregation, or a client that trains a network of PyTorch.

>>> @methods.register("margin")
... class Margin(methods.Detector):
...     def score(self, samples, state):
...         second, first = np.sort(samples.logits)[:, -2:].T
...         return second - first
>>> fedken.train(sites, set={"unknown.detector": "margin"})
"""

from fedken.methods._aggregation import Aggregation, Uploads
from fedken.methods._detector import Detector, Samples, Training
from fedken.methods._registry import register
from fedken.methods._torch_client import Batch, TorchClient

__all__ = ["Aggregation", "Batch", "Detector", "Samples", "TorchClient", "Training", "Uploads", "register"]
