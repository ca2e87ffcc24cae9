#!/usr/bin/env python3
"""Rank 0 loads a model's weights, and every rank's model gets them.

Every host needs PyTorch, and the Python package as from `pip install relaycp-*.whl`. Then:

    torchrun --nproc-per-node 4 weights.py
    relaycp run -w 'gpu[1-16]' --per-host 4 --env PATH --copy -- ./weights.py

With a file as its argument, it loads that. Otherwise rank 0's random weights stand in.
"""

import sys

import relaycp
import torch

with relaycp.join() as job:
    device = f"cuda:{job.local_rank}" if job.local_rank < torch.cuda.device_count() else "cpu"
    model = torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.Linear(2048, 1))
    model.to(device, torch.bfloat16)
    if job.rank == 0 and len(sys.argv) > 1:
        model.load_state_dict(torch.load(sys.argv[1], weights_only=True))

    job.broadcast_tensors(model.state_dict())

    answer = model(torch.ones(512, device=device, dtype=torch.bfloat16)).item()
    sys.stdout.write(f"rank {job.rank} answers {answer}\n")
