"""What the host does in a character model's training step on the emulated GPU: Python calls and kernel launches."""

import collections
import importlib
import sys
from pathlib import Path

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import nn, optim

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    emulator = sys.modules["cupy"] = importlib.import_module("emulator.cupy")
    mr.set_default_device("cuda")
    embedding, lstm, head = model = nn.ModuleList([nn.Embedding(9, 8), nn.LSTM(8, 16, 2), nn.Linear(16, 9)])
    optimizer, ids = optim.Adam(model.parameters()), mr.randint(9, (5, 2))

    def step():
        optimizer.zero_grad()
        F.cross_entropy(head(lstm(embedding(ids))[0]).flatten(0, 1), ids.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    step()  # which compiles the kernels
    step()
    emulator.launches.clear()
    files = []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename))
    step()
    sys.setprofile(None)
    calls = sum(file.startswith(str(Path(mr.__file__).parent)) for file in files)
    print(f"{calls} Python calls, {len(emulator.launches)} launches: {dict(collections.Counter(emulator.launches))}")
