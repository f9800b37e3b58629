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
ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CPU_INFO = Path("/proc/cpuinfo").read_text()
HAS_BF16 = "avx512_bf16" in CPU_INFO or "amx_bf16" in CPU_INFO


@dataclass
class Run:
    seconds: float
    peak_mib: float
    stdout: str

    @property
    def result(self):
        return json.loads(self.stdout.splitlines()[-1])


def processor():
    name = next(line for line in CPU_INFO.splitlines() if line.startswith("model name"))
    features = "AVX-512 with bf16" if HAS_BF16 else "no bf16"
    return f"{name.split(':')[1].strip()}, {features}, {len(os.sched_getaffinity(0))} cores"


def data_file(name, split):
    """The file of one split of a public data set, or None where it has no such split."""
    if "HEADWISE_DATA" not in os.environ:
        sys.exit("Set HEADWISE_DATA to the folder of the public data sets.")
    return next(Path(os.environ["HEADWISE_DATA"], name).glob(f"{split}.csv*"), None)


def python(*args):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, args)], stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{args} failed:\n{err.read()[-3000:]}")
        return Run(seconds, usage.ru_maxrss / 1024, out.read())


def headwise(*args):
    return python("-m", "headwise", *args)


def peer(script, *args):
    return python(HERE / "peers" / f"{script}.py", *args)
