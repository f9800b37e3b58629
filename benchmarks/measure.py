"""Run a command as a whole process and record its time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CPU_INFO = Path("/proc/cpuinfo").read_text()
HAS_BF16 = "avx512_bf16" in CPU_INFO or "amx_bf16" in CPU_INFO


@dataclass
class Run:
    seconds: float
    peak_mib: float
    stdout: str
    other_load: float  # the share of the cores that other processes took meanwhile

    @property
    def cost(self):
        return {"seconds": self.seconds, "peak_mib": self.peak_mib, "other_load": self.other_load}

    @property
    def result(self):
        return json.loads(self.stdout.splitlines()[-1])


def processor():
    name = next(line for line in CPU_INFO.splitlines() if line.startswith("model name"))
    features = "AVX-512 with bf16" if HAS_BF16 else "no bf16"
    return f"{name.split(':')[1].strip()}, {features}, {len(os.sched_getaffinity(0))} cores"


def show(name, *cells):
    print(f"{name:<46}", *cells, sep="  ", flush=True)


def busy_seconds():
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def python(*args):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        busy_before, started = busy_seconds(), time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, args)], stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        others = busy_seconds() - busy_before - usage.ru_utime - usage.ru_stime
        other_load = max(others, 0) / seconds / os.cpu_count()
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{args} failed:\n{err.read()[-3000:]}")
        return Run(seconds, usage.ru_maxrss / 1024, out.read(), other_load)


def headwise(*args):
    return python("-m", "headwise", *args)


def peer(script, *args):
    return python(HERE / "peers" / f"{script}.py", *args)
