"""Runs a script as the ranks of one job, on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "GLOO_SOCKET_IFNAME": "lo"}


def launch(script, folder, ranks=1, arguments=(), **variables):
    """The last line that each rank printed, as JSON."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    job |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    command = [
        sys.executable,
        Path(__file__).with_name("scripts") / script,
        *(arguments or [folder]),
    ]
    processes, logs = [], [folder / f"{rank}.log" for rank in range(ranks)]
    for rank, log in enumerate(logs):
        place = job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {}
        env = os.environ | OFFLINE | {"OMP_NUM_THREADS": "1"} | variables | place
        with log.open("w") as errors:
            options = {"stdout": subprocess.PIPE, "stderr": errors, "cwd": folder, "text": True}
            processes.append(subprocess.Popen(command, env=env, **options))
    try:
        printed = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, log in zip(processes, logs, strict=True):
        assert process.returncode == 0, log.read_text()[-4000:]
    return [json.loads(text.splitlines()[-1]) for text in printed]
