"""A trained model in one file: its weights, with its vocabulary, its settings and a format version as metadata."""

import dataclasses
import json
from pathlib import Path

import minirnn as mr
from minirnn.charlm.model import CharModel
from minirnn.charlm.settings import Settings
from minirnn.data import Vocabulary

FORMAT, VERSION = "minirnn-charlm", 1


def save_checkpoint(model: CharModel, path: Path) -> None:
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "vocabulary": json.dumps(model.vocabulary.characters),
        "settings": json.dumps(dataclasses.asdict(model.settings)),
    }
    mr.save(model.state_dict(), path, metadata)


def load_checkpoint(path: Path) -> CharModel:
    metadata = mr.load_metadata(path)
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} holds tensors, but was not written by `minirnn train`.")
    if metadata.get("version") != str(VERSION):
        raise ValueError(f"{path} has format version {metadata.get('version')!r}, not {VERSION}. Upgrade minirnn.")
    weights = mr.load(path)
    try:
        characters, settings = json.loads(metadata["vocabulary"]), Settings(**json.loads(metadata["settings"]))
        vocabulary = Vocabulary(characters)
        if vocabulary.characters != characters:
            raise ValueError("its vocabulary is out of order.")
        if settings.fewest_weights(len(vocabulary)) > sum(weight.numel() for weight in weights.values()):
            raise ValueError("its settings call for more weights than it holds.")
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise ValueError("some weights are not finite.")
        model = CharModel(vocabulary, settings)
        model.load_state_dict(weights)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    return model.eval()
