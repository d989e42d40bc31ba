"""A simulated machine, containers on it as the agent would set them up, and programs in them."""

import functools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from limiter.program import MIB, CudaError

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
LIMITER = BUILD / "libkerf-limit.so"
GIB = 1024 * MIB
CONTEXT = 32  # MiB that the simulator takes for a context.
UNSHARE = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])
# Shows the container's folder as /usr/local/kerf, and leaves the rest of /usr/local in view.
ENTER = 'mount --rbind /usr/local "$0/real" && mount --rbind "$0/local" /usr/local && exec env "$@"'


@functools.cache
def can_unshare():
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


@functools.cache
def sanitizer_runtime():
    name = f"libclang_rt.asan-{os.uname().machine}.so"
    return subprocess.check_output(["clang", f"-print-file-name={name}"], text=True).strip()


def compile_c(target, source, *flags):
    command = ["gcc", "-D_GNU_SOURCE", f"-I{ROOT}/include", "-o", target, "-xc", "-", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return target


def refusal(call, *args):
    """The error code with which the call fails."""
    with pytest.raises(CudaError) as failure:
        call(*args)
    return failure.value.args[0]


class Process:
    """Stands for a Program in another process, and has its methods."""

    def __init__(self, command, log):
        self.log = log
        with open(log, "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.popen = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
        self.pid = self.popen.pid

    def send(self, method, *args, **options):
        print(json.dumps([method, args, options]), file=self.popen.stdin, flush=True)

    def errors(self):
        return self.log.read_text().splitlines()

    def has_answer(self, seconds):
        return bool(select.select([self.popen.stdout], [], [], seconds)[0])

    def answer(self):
        assert self.has_answer(60), "the program hangs"
        line = self.popen.stdout.readline()
        assert line, f"the program died: {self.log.read_text()}"
        answer = json.loads(line)
        if "error" in answer:
            raise CudaError(*answer["error"])
        return answer["value"]

    def __getattr__(self, method):
        def call(*args, **options):
            self.send(method, *args, **options)
            return self.answer()

        return call

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def exit(self):
        self.popen.stdin.close()
        self.popen.wait()

    def stop(self):
        self.popen.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)


class Machine:
    """With `sanitized`, programs run the limiter and the simulator under ASan and UBSan.

    `behaviour` has the simulator's variables, such as driver="550" for KERF_SIM_DRIVER.
    """

    def __init__(self, folder, gpus, sanitized=False, **behaviour):
        self.folder, self.processes, self.containers = folder, [], 0
        self.environment = {"LD_LIBRARY_PATH": BUILD / "sim", "KERF_SIM_STATE": folder / "gpus"}
        self.preload = {"LD_PRELOAD": LIMITER}
        if sanitized:
            if not (BUILD / "asan/libkerf-limit.so").exists():
                pytest.skip("there is no sanitized build; run make sanitized")
            self.preload = {
                "LD_PRELOAD": f"{sanitizer_runtime()}:{BUILD / 'asan/libkerf-limit.so'}",
                "LD_LIBRARY_PATH": BUILD / "asan/sim",
                "ASAN_OPTIONS": "detect_leaks=0",
            }
        folder.mkdir(exist_ok=True)
        behaviour = {f"KERF_SIM_{name.upper()}": value for name, value in behaviour.items()}
        self.uuids = [line.split()[1] for line in self.sim("init", KERF_SIM_GPUS=gpus, **behaviour)]

    def variables(self, **more):
        return ["-i", *(f"{name}={value}" for name, value in (self.environment | more).items())]

    def sim(self, *args, **more):
        command = ["env", *self.variables(**more), BUILD / "sim/kerf-sim", *map(str, args)]
        return subprocess.check_output(command, text=True).splitlines()

    def books(self, command):
        rows = [[word.split("=") for word in line.split()] for line in self.sim(command)]
        return [{word[0]: int(word[1]) for word in row if len(word) == 2} for row in rows]

    def used(self, card=0):
        return self.books("list")[card]["used"] / MIB

    def clocks(self, processes):
        """For each card that the processes use: [their GPU time, the time now]."""
        pids, cards = {process.pid for process in processes}, {}
        for row in self.books("processes"):
            if row["pid"] in pids:
                cards.setdefault(row["card"], [0, row["at_ns"]])[0] += row["busy_ns"]
        return cards

    def shares_since(self, before, processes):
        now = self.clocks(processes)
        return [100 * (now[c][0] - ran) / (now[c][1] - at) for c, (ran, at) in before.items()]

    def share(self, process, seconds):
        before = self.clocks([process])
        time.sleep(seconds)
        return self.shares_since(before, [process])[0]

    def spawn(self, prefix, route="dlsym", device=0):
        program = [sys.executable, "-S", Path(__file__).with_name("program.py"), json.dumps(route)]
        process = Process([*prefix, *program], self.folder / f"stderr{len(self.processes)}")
        self.processes.append(process)
        if "--pid" in prefix:
            process.progress()
            process.pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        if device is not None:
            process.use(device)
        return process

    def native(self, device=0, **variables):
        return self.spawn(["env", *self.variables(**variables)], device=device)

    def standalone(self, route="dlsym", device=0, **variables):
        """A program under LD_PRELOAD, which only its variables limit."""
        variables = self.preload | {"CUDA_DEVICE_MEMORY_SHARED_CACHE": self.usage} | variables
        return self.spawn(["env", *self.variables(**variables)], route, device)

    @property
    def usage(self):
        return self.folder / "usage"

    def container(self, mib=4096, cores=0, cards=(0,), policy="default", priority=1):
        self.containers += 1
        lines = [f"card {self.uuids[card]} {mib} {cores}" for card in cards]
        lines += [f"policy {policy}", f"priority {priority}", "log-level 1\n"]
        limits = "\n".join(["version 1", *lines])
        return Container(self, self.folder / f"container{self.containers}", limits)

    def claim(self, mib, cores=0, card=0, priority=1):
        """The files of one device of a claim. Any number of containers can have it."""
        return self.container(mib, cores, (card,), priority=priority)

    def container_with(self, *claims):
        self.containers += 1
        return ClaimsContainer(self, self.folder / f"container{self.containers}", claims)

    def close(self):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.popen.pid, signal.SIGKILL)
            with suppress(BrokenPipeError), process.popen:
                pass
        for process in self.processes:
            errors = process.log.read_text()
            assert not any(
                sign in errors for sign in ("Sanitizer", "runtime error", "Traceback")
            ), errors


class Container:
    """Its programs get none of HAMi's variables: the limits file is all they have."""

    def __init__(self, machine, folder, limits):
        if not can_unshare():
            pytest.skip("a container needs a mount namespace")
        self.machine, self.folder, self.files = machine, folder, folder / "local/kerf"
        (self.files / "grant").mkdir(parents=True)
        (folder / "real").mkdir()
        for entry in Path("/usr/local").iterdir():
            if entry.name != "kerf":
                (folder / "local" / entry.name).symlink_to(folder / "real" / entry.name)
        (self.files / "grant/limits").write_text(limits)
        (self.files / "usage").touch()
        (self.files / "usage").chmod(0o666)

    def prefix(self, **variables):
        variables = self.machine.variables(**self.machine.preload | variables)
        return [*UNSHARE, "sh", "-c", ENTER, self.folder, *variables]

    def start(self, route="dlsym", device=0, **variables):
        return self.machine.spawn(self.prefix(**variables), route, device)

    def start_isolated(self, device=0, **variables):
        """A program that is process 1 of a PID namespace. Its `pid` is the host's."""
        unshare, *rest = self.prefix(**variables)
        return self.machine.spawn([unshare, "--pid", "--fork", *rest], device=device)

    def report(self, program, in_claim=False):
        """Says what the agent would about an isolated program."""
        asked_at, draft = time.time_ns() // 10**6, self.files / "grant/draft"
        observer = self.machine.native(device=None)
        used = dict(observer.nvml_processes())[program.pid]
        observer.exit()
        line = f"process {self.machine.uuids[0]} 1 {program.pid} {used} {asked_at}"
        if in_claim:
            line += " " + os.readlink(f"/proc/{program.pid}/ns/pid")
        draft.write_text(f"version 1\n{line}\n")
        draft.rename(self.files / "grant/processes")

    def tell(self, contention, valid_for=60):
        """Says what the agent would about the first card."""
        draft, until = self.files / "grant/draft", int(time.time() + valid_for)
        draft.write_text(f"version 1\nuntil {until}\ncard {self.machine.uuids[0]} {contention}\n")
        draft.rename(self.files / "grant/contention")


class ClaimsContainer(Container):
    """Has the files of other Containers as its claims, and none of its own."""

    def __init__(self, machine, folder, claims):
        super().__init__(machine, folder, "")
        shutil.rmtree(self.files)
        (self.files / "claims").mkdir(parents=True)
        for claim in claims:
            (self.files / "claims" / claim.folder.name).symlink_to(claim.files)
