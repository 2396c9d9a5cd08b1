"""Whole steps against PyTorch: those of coursework.py or, with --untuned, those of untuned.py."""

import argparse
import importlib

import torch
from timing import geometric_mean, milliseconds

import minirnn as mr

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--untuned", action="store_true")
    parser.add_argument("only", nargs="*", help="the names of some steps")
    args = parser.parse_args()
    torch.set_num_threads(mr.get_num_threads())
    ratios = []
    for make in importlib.import_module("untuned" if args.untuned else "coursework").STEPS:
        if make.__name__ in args.only or not args.only:
            ours, theirs = milliseconds({f: make(f) for f in (mr, torch)}, rounds=4, seconds=0.15).values()
            ratios.append(theirs / ours)
            print(f"{make.__name__:32}{ours:8.2f} ms {ratios[-1]:5.2f}x", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
