"""Data-parallel training under torchrun: with NCCL on the first GPU, or else with gloo.

Rank 0 prints "warm" once the steps are steady.
"""
import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import profiler

WARM_STEPS, TRACED_STEPS = 20, 10


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10**9)
    parser.add_argument("--width", type=int, default=512, help="of each of the four layers")
    parser.add_argument("--late", type=int, metavar="RANK", help="sleeps 0.15 s in each step")
    parser.add_argument("--ends", type=Path, metavar="FILE", help="gets the end of each step")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="profile, and then end")
    return parser.parse_args()


def make_step(arguments):
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    # NCCL refuses two ranks of one host on one GPU.
    os.environ.setdefault("NCCL_HOSTID", f"rank{os.environ['RANK']}")
    dist.init_process_group("gloo" if device == "cpu" else "nccl")
    layers = [torch.nn.Linear(arguments.width, arguments.width) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    batch = torch.randn(64, arguments.width, device=device)

    def step():
        if dist.get_rank() == arguments.late:
            time.sleep(0.15)
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the GPU

    return step


def trace(step, folder):
    plan = profiler.schedule(wait=3, warmup=1, active=TRACED_STEPS, repeat=1)
    with profiler.profile(schedule=plan) as recorder:
        for _ in range(4 + TRACED_STEPS):
            step()
            recorder.step()
    folder.mkdir(exist_ok=True)
    recorder.export_chrome_trace(str(folder / f"rank{dist.get_rank()}.json.gz"))


def train(step, arguments):
    leads = dist.get_rank() == 0
    with open(leads and arguments.ends or os.devnull, "w", buffering=1) as ends:
        for number in range(arguments.steps):
            step()
            print(time.monotonic(), file=ends)
            if leads and number == WARM_STEPS:
                print("warm", flush=True)


def main():
    arguments = parse_arguments()
    step = make_step(arguments)
    if arguments.traces:
        trace(step, arguments.traces)
    else:
        train(step, arguments)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
