"""What the launchers' tests share."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time

from echo_bench import catalog
from tests.running import run

# Anything that reads this as code leaves a file called `pwned`.
HOSTILE = """a b 'c' "d" $(touch pwned) `touch pwned`; touch pwned & $HOME %j é"""
SMALL = ("--arms", "none,batch:2", "--trials", 3, "--searches", 2)
SMALL += ("--set", "budget=6400", "--set", "target=0.8")
PLACE = ("--project", "my-project", "--zone", "us-east5-b")


def until(condition, seconds=120):
    """Waits for another process. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "This never came true."
        time.sleep(0.05)
    return result


def program(folder, name, body):
    """Writes a shell script that stands in for a program."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/bash\n{body}\n")
    (folder / name).chmod(0o755)
    return folder / name


def own_workload(path, first_lines=""):
    """The digits as a user's file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(first_lines + "\n" + catalog.find("digits", catalog.WORKLOADS).read_text())
    return path


def states(out):
    return [worker["state"] for worker in run("launch", "status", out, "--json").json["workers"]]


def winners(out):
    cells = run("report", out, "--json").json["cells"]
    assert all(cell["winners"] for cell in cells)
    return {cell["arm"]: (cell["winners"], cell["gain"]) for cell in cells}


def words(path):
    """The arguments that a stand-in saved with `printf '%s\\0'`."""
    return os.fsdecode(path.read_bytes()).split("\0")[:-1]


class Host:
    """A pod's host, which has nothing of this process's environment."""

    # The folder `bucket` in the host's home is gs://bucket. Other calls are only noted.
    GCLOUD = """
        [[ $1 == storage ]] || { echo "$*" >>~/gcloud.calls; test ! -e ~/refusing; exit; }
        to=${5/#gs:\\//$HOME}
        mkdir -p "$(dirname "$to")" && cp "${4/#gs:\\//$HOME}" "$to"
    """

    def __init__(self, home, variables):
        self.home, self.bin, self.work = home, home / "bin", home / ".echo-bench"
        self.bin.mkdir(parents=True)
        self.environment = {"HOME": str(home), "PATH": f"{self.bin}:/usr/bin:/bin"}
        self.environment |= {"ECHO_BENCH_PAUSE": "0"} | variables

    def fake_sweep(self, body):
        """Makes installation instant. The sweep notes its arguments, and then runs `body`."""
        noting = 'printf "%s\\0" "$@" >~/arguments; echo >>~/runs; echo "in $PWD"'
        program(self.home, "python", f"{noting}\n{body}")
        venv = "~/.echo-bench/venv/bin"
        program(self.bin, "uv", f"mkdir -p {venv} && cp ~/python {venv}")

    def shell(self, *arguments):
        command = ["bash", *map(str, arguments)]
        return subprocess.run(command, env=self.environment, cwd=self.home, timeout=200).returncode

    def boot(self, script):
        """Runs a startup script as the guest agent does: from a file that is then removed."""
        (path := self.home / "startup-script").write_text(script)
        assert self.shell(path) == 0
        path.unlink()

    def is_idle(self):
        with (self.work / "lock").open("a") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def kill(self, how=signal.SIGKILL):
        if (self.work / "owner").exists() and not self.is_idle():
            os.killpg(int((self.work / "owner").read_text().split()[1]), how)

    @property
    def log(self):
        return (self.work / "log").read_text()

    @property
    def runs(self):
        return len((self.home / "runs").read_text()) if (self.home / "runs").exists() else 0
