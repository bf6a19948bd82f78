"""A real one-node Slurm, with a munged of its own, in a temporary folder and on loopback only."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from support import require, wait_for

_CONFIG = """\
ClusterName=kprof
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
ReturnToService=2
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _on_loopback():
    """What to start a daemon with. Slurm listens on the address of the host's name, so that has to be loopback."""
    with contextlib.suppress(OSError):
        if socket.gethostbyname(socket.gethostname()).startswith("127."):
            return []
    prefix = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
    require(ask(*prefix, "hostname") == "localhost", "a host name that resolves to loopback, or the right to unshare")
    return prefix


def _stop(daemon):
    family = psutil.Process(daemon.pid).children(recursive=True) if daemon.poll() is None else []
    daemon.kill()
    daemon.wait()
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _cancel_all():
    if jobs := ask("squeue", "--noheader", "--format=%A").split():
        ask("scancel", *jobs)
        wait_for(lambda: not ask("squeue", "--noheader"))


@contextlib.contextmanager
def slurm_cluster():
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
        require(all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))), "Slurm: run .ci/install-slurm")
        # A socket's path is short, and pytest's folders are not.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_"))]:
            patch.delenv(name)
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        (home / "slurm.conf").write_text(_CONFIG.format(home=home, ports=_free_ports(), user=getpass.getuser()))
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        log, prefix = stack.enter_context((home / "log").open("w")), _on_loopback()

        def start(*command):
            daemon = subprocess.Popen([*prefix, *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=home)
            stack.callback(_stop, daemon)
            return daemon

        def is_up():
            assert all(daemon.poll() is None for daemon in daemons), (home / "log").read_text()
            return ask("sinfo", "--noheader", "--format=%T") == "idle"

        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        daemons = [
            start("munged", "--foreground", "--force", "--origin=127.0.0.1", f"--socket={home}/munge.socket", *files)
        ]
        wait_for((home / "munge.socket").exists)
        daemons += [start("slurmctld", "-D", "-i"), start("slurmd", "-D", "-N", "node")]
        wait_for(is_up, 120)
        stack.callback(_cancel_all)
        yield [psutil.Process(daemon.pid) for daemon in daemons]
