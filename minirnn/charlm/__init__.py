"""The character language model behind `minirnn train`. It uses the public API only: start with training.py."""

from minirnn.charlm.checkpoint import load_checkpoint, save_checkpoint
from minirnn.charlm.model import CharModel
from minirnn.charlm.sampling import sample
from minirnn.charlm.settings import Settings
from minirnn.charlm.training import evaluate, train

__all__ = ["CharModel", "Settings", "evaluate", "load_checkpoint", "sample", "save_checkpoint", "train"]
