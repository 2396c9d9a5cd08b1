"""Training by truncated backpropagation through time, and measuring the result."""

import math
from collections.abc import Iterator
from typing import Any

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import Tensor, nn, optim
from minirnn.charlm.model import CharModel
from minirnn.data import windows


def train(model: CharModel, ids: Tensor) -> Iterator[float]:
    """Takes one step each time it is advanced, and yields that step's loss."""
    settings = model.settings
    # In a run this short, less momentum than the usual 0.9 lowers the final loss by about 0.02.
    optimizer = optim.AdamW(model.parameters(), settings.lr, (0.7, 0.99), weight_decay=settings.weight_decay)
    B = min(settings.batch_size, math.ceil(len(ids) / settings.seq_len))
    step = 0
    while True:
        state = None  # each pass starts at the top of the text
        for x, target in windows(ids, settings.seq_len, B):
            optimizer.param_groups[0]["lr"] = settings.lr * min(1, 2 * (1 - step / settings.steps))
            step += 1

            logits, state = model(x, state)
            loss = F.cross_entropy(logits.flatten(0, 1), target.flatten())
            optimizer.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
            if not math.isfinite(loss.item() + norm.item()):
                raise FloatingPointError(f"Training diverged at step {step}. Try a lower learning rate.")
            optimizer.step()

            state = detached(state)  # the values go on to the next window, and the gradient stops here
            yield loss.item()
            if step == settings.steps:
                return


def detached(state: Any) -> Any:
    return tuple(s.detach() for s in state) if isinstance(state, tuple) else state.detach()


@mr.no_grad()
def evaluate(model: CharModel, ids: Tensor) -> float:
    """The mean loss, in nats, on every id but the first. A long text is read as up to 32 streams."""
    was_training, total, state = model.training, 0.0, None
    model.eval()
    for x, target in windows(ids, 128, min(32, math.ceil(len(ids) / 4000))):
        logits, state = model(x, state)
        total += F.cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="sum").item()
    model.train(was_training)
    return total / (len(ids) - 1)
