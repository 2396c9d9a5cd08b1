"""The `minirnn` command."""

import argparse
import contextlib
import dataclasses
import io
import itertools
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

import minirnn as mr
from minirnn import charlm, data
from minirnn.charlm.settings import OWN_DEFAULTS

CHECKPOINT = "model.safetensors"
SHORTEST_TEXT, LARGEST_FILE = 100, 1 << 30


def train(args: argparse.Namespace) -> None:
    from minirnn.charlm import pictures  # here, since Matplotlib is slow to load

    names = [setting.name for setting in dataclasses.fields(charlm.Settings)]
    settings = charlm.Settings.for_model(**{name: value for name, value in vars(args).items() if name in names})
    text = training_text(args.file, args.encoding)
    vocabulary = data.Vocabulary(text)
    settings.check_size(len(vocabulary))
    mr.manual_seed(settings.seed)
    model = charlm.CharModel(vocabulary, settings).to(args.device)
    folder = output_folder(args.out, args.overwrite)

    ids, split = vocabulary.encode(text), len(text) * 9 // 10
    held_out = ids[split - 1 :]  # from one character earlier, so that the first held-out one is predicted too
    weights = sum(p.numel() for p in model.parameters())
    print(f"{settings.model.upper()} with {weights:,} weights, on {len(text):,} characters of {len(vocabulary)} kinds")

    losses, validation, every = [], {}, 100 * math.ceil(settings.steps / 500)
    with tqdm(charlm.train(model, ids[:split]), total=settings.steps, unit="step", mininterval=0.5) as progress:
        for step, loss in enumerate(progress, 1):
            losses.append(loss)
            progress.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            if step % every == 0 and step < settings.steps and len(held_out) < 200_000:
                validation[step] = charlm.evaluate(model, held_out)

    if (folder / CHECKPOINT).exists() and not args.overwrite:  # another run has finished there in the meantime
        folder = numbered_folder(folder)
    charlm.save_checkpoint(model, folder / CHECKPOINT)
    validation[settings.steps] = charlm.evaluate(model, held_out)
    print(f"validation loss {validation[settings.steps]:.3f}")
    print(f"\n{printable(charlm.sample(model))}\n")
    pictures.draw_losses(losses, validation, folder / "loss.png")
    pictures.inspect(model, text[split:][: min(300, pictures.longest_text(model))], folder)
    print(printable(f"Wrote {CHECKPOINT}, loss.png, gradient_flow.png and explorer.html in {folder}"))


def training_text(file: Path | None, encoding: str | None) -> str:
    if file is None:
        return data.shakespeare()
    if file.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{file} is larger than the limit of 1 GiB.")
    text = data.read_text(file, encoding)
    if len(text) < SHORTEST_TEXT:
        found = f"is too short, at {len(text)} characters" if text else "is empty"
        raise ValueError(f"{file} {found}. Training needs at least {SHORTEST_TEXT}.")
    return text


def output_folder(out: Path | None, overwrite: bool) -> Path:
    """Made before training starts, so that a folder which will not do costs no work."""
    if out is None:
        return numbered_folder(Path("runs"))
    if (out / CHECKPOINT).exists() and not overwrite:
        raise ValueError(f"{out / CHECKPOINT} is from an earlier run. Choose another --out, or pass --overwrite.")
    out.mkdir(parents=True, exist_ok=True)
    if not os.access(out, os.W_OK):
        raise ValueError(f"Cannot write to {out}.")
    return out


def numbered_folder(parent: Path) -> Path:
    """Makes parent/1, or the first such that does not exist."""
    parent.mkdir(exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (parent / str(number)).mkdir()
            break
    return parent / str(number)


def load(location: Path) -> charlm.CharModel:
    return charlm.load_checkpoint(location if location.is_file() else location / CHECKPOINT)


def inspect(args: argparse.Namespace) -> None:
    from minirnn.charlm import pictures

    folder = args.out or (args.dir.parent if args.dir.is_file() else args.dir)
    print(pictures.inspect(load(args.dir), data.normalised(args.text), folder))
    print(printable(f"Wrote gradient_flow.png and explorer.html in {folder}"))


def sample(args: argparse.Namespace) -> None:
    model = load(args.dir)
    if args.seed is not None:
        mr.manual_seed(args.seed)
    print(printable(charlm.sample(model, data.normalised(args.prompt), args.length, args.temperature)))


def printable(text: str) -> str:
    """With control characters spelled out, so that what a model writes cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("minirnn", description="Train, sample and inspect character language models.")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("train", help="train on a text file, holding out its last 10%%")
    command.set_defaults(run=train)
    command.add_argument("file", nargs="?", type=Path, metavar="FILE", help="the text (default: Shakespeare)")
    command.add_argument("--out", type=Path, metavar="DIR", help="for the results (default: a new folder in runs/)")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier run's checkpoint in DIR")
    command.add_argument("--device", default="cpu", metavar="NAME", help="cpu or cuda (default: cpu)")
    command.add_argument("--encoding", help="the file's, if it is not UTF-8, UTF-16 or Windows-1252")
    for setting in dataclasses.fields(charlm.Settings):
        others = [f"; {model}: {own[setting.name]}" for model, own in OWN_DEFAULTS.items() if setting.name in own]
        command.add_argument(
            f"--{setting.name.replace('_', '-')}",
            type=type(setting.default),
            default=argparse.SUPPRESS,
            metavar="NAME" if setting.type is str else "N",
            help=f"{setting.metadata['help']} (default: {setting.default}{''.join(others)})",
        )

    command = commands.add_parser("sample", help="write text with a trained model")
    command.set_defaults(run=sample)
    command.add_argument("dir", type=Path, metavar="DIR", help="where `minirnn train` wrote its results")
    command.add_argument("--prompt", default="", metavar="TEXT", help="the text to go on from")
    command.add_argument("--length", type=int, default=500, metavar="N", help="characters to write (default: 500)")
    command.add_argument("--temperature", type=float, default=0.8, metavar="N", help="0 is greedy (default: 0.8)")
    command.add_argument("--seed", type=int, metavar="N", help="makes the text repeat")

    command = commands.add_parser("inspect", help="draw what a trained model does inside as it reads a text")
    command.set_defaults(run=inspect)
    command.add_argument("dir", type=Path, metavar="DIR", help="where `minirnn train` wrote its results")
    command.add_argument("--text", required=True, help="what the model is to read")
    command.add_argument("--out", type=Path, metavar="DIR", help="for the pictures (default: beside the model)")

    commands.add_parser("info", help="say what will run").set_defaults(run=lambda _: mr.info())
    return top


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not have the text's characters
    try:
        args.run(args)
    except (OSError, ValueError, LookupError, MemoryError, RuntimeError, FloatingPointError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print("minirnn:", printable(message).replace("\n", " "), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
