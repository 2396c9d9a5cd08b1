"""What `print(trace)` says."""

import numpy as np

from minirnn.trace.flow import gradient_norms, memory_horizon
from minirnn.trace.health import SATURATED, dead_units, first_fault, saturation
from minirnn.trace.run import Run


def summary(run: Run, runs: int) -> str:
    (T, B), which = run.mask.shape, f" (the last of {runs} runs)" * (runs > 1)
    lines = [f"{run.name}: {T} steps of {B} sequence{'s' * (B != 1)}{which}"]
    if not run.mask.any():
        return lines[0]
    gates = {name: saturation(run, name).sum(0) for name, kind in run.activations.items() if kind in SATURATED}
    flow = list(zip(gradient_norms(run), memory_horizon(run), strict=True)) if run.has_gradients else []
    for k, (label, dead) in enumerate(zip(run.labels, dead_units(run), strict=True)):
        lines.append(f"  {label}")
        if flow:
            norms, horizon = flow[k]
            trend = f"; it falls by e every {horizon:.3g} steps" if np.isfinite(horizon) else ""
            lines.append(f"    gradient   {norms[0]:.2g} at the end, {norms[-1]:.2g} at the start{trend}")
        if gates:
            lines.append(f"    saturated  {', '.join(f'{name} {part[k].mean():.0%}' for name, part in gates.items())}")
        lines.append(f"    dead units {dead.sum()}")
    if not flow:
        lines.append("  No gradients yet: call backward().")
    if fault := first_fault(run):
        where = f"step {fault.step} of sequence {fault.sequence}, unit {fault.unit} of {run.labels[fault.layer]}"
        lines.append(f"  First trouble: {fault.quantity} = {fault.value:.3g} at {where}.")
    else:
        lines.append("  No NaN and no explosion.")
    return "\n".join(lines)
