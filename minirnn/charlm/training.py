"""Training by truncated backpropagation through time, and measuring the result."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import Tensor, nn, optim
from minirnn.charlm.model import CharModel
from minirnn.data import windows


def steps(model: CharModel, ids: Tensor) -> Iterator[Tensor]:
    """Takes one step each time it is advanced, and yields that step's loss."""
    settings = model.settings
    # In a run this short, less momentum than the usual 0.9 lowers the final loss by about 0.02.
    optimizer = optim.AdamW(model.parameters(), settings.lr, (0.7, 0.99), weight_decay=settings.weight_decay)
    B = min(settings.batch_size, math.ceil(len(ids) / settings.seq_len))
    step = 0
    while True:
        state = None  # each pass starts at the top of the text
        for x, target in windows(ids, settings.seq_len, B, model.device):
            optimizer.param_groups[0]["lr"] = settings.lr * min(1, 2 * (1 - step / settings.steps))
            step += 1

            logits, state = model(x, state)
            loss = F.cross_entropy(logits.flatten(0, 1), target.flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
            optimizer.step()

            state = detached(state)  # the values go on to the next window, and the gradient stops here
            yield loss.detach()
            if step == settings.steps:
                return


def detached(state: Any) -> Any:
    return tuple(s.detach() for s in state) if isinstance(state, tuple) else state.detach()


def train(model: CharModel, ids: Tensor) -> Iterator[float]:
    """`steps`, with the losses as numbers. They are read 20 at a time, because each read waits for a GPU."""
    pending, step = steps(model, ids), 0
    while losses := list(itertools.islice(pending, 20)):
        for loss in mr.stack(losses).tolist():
            step += 1
            last_broke_it = step == model.settings.steps and not all(p.isfinite().all() for p in model.parameters())
            if not math.isfinite(loss) or last_broke_it:
                raise FloatingPointError(f"Training diverged at step {step}. Try a lower learning rate.")
            yield loss


@mr.no_grad()
def evaluate(model: CharModel, ids: Tensor) -> float:
    """The mean loss, in nats, on every id but the first. A long text is read as up to 32 streams."""
    was_training, total, state = model.training, 0.0, None
    model.eval()
    for x, target in windows(ids, 128, min(32, math.ceil(len(ids) / 4000)), model.device):
        logits, state = model(x, state)
        total += F.cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="sum").item()
    model.train(was_training)
    return total / (len(ids) - 1)
