#!/usr/bin/env python3
"""Rank 0 reads a file, and every rank ends up with it in memory.

Every host needs the Python package, as from `pip install relaycp-*.whl`. Then:

    relaycp run -w 'gpu[1-16]' --env PATH --copy -- ./broadcast.py /data/model.bin
"""

import hashlib
import pathlib
import sys

import relaycp

with relaycp.join() as job:
    weights = job.broadcast_bytes(pathlib.Path(sys.argv[1]).read_bytes() if job.rank == 0 else None)
print(hashlib.sha256(weights).hexdigest())
