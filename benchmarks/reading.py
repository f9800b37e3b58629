"""Time and peak memory of reading a generated CSV file, beside pyarrow's.

python benchmarks/reading.py [ROWS]...
"""

import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 3
WORDS = "my card has not arrived yet why was I charged twice, please refund it 外卖 很好"


def generate(path: Path, rows: int) -> None:
    """Texts with commas and some Chinese; one in a hundred has quotes and a line break."""
    chance = random.Random(0)
    words = WORDS.split()
    texts = [" ".join(chance.choices(words, k=chance.randint(5, 30))) for _ in range(10_000)]
    texts[::100] = [f'"{text}"\nThanks' for text in texts[::100]]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        writer.writerows([n, chance.choice(texts), f"class_{n % 20}"] for n in range(rows))


def measure(reader: str, path: str) -> None:
    """Runs in a process of its own, so that the peak is this reader's. Imports are not timed."""
    import pyarrow.compute
    import pyarrow.csv

    from headwise.data.reading import read_chunks, read_tables

    multiline = pyarrow.csv.ParseOptions(newlines_in_values=True)
    read = {
        "pyarrow": lambda: len(pyarrow.csv.read_csv(path, parse_options=multiline)),
        "read_tables": lambda: len(read_tables(path)[0]),
        "read_chunks": lambda: sum(map(len, read_chunks(Path(path)))),
    }[reader]
    began = time.perf_counter()
    rows = read()
    seconds = time.perf_counter() - began
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps([seconds, rows, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit]))


def compare(path: Path, rows: int) -> None:
    generate(path, rows)
    print(f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB")
    peer = None
    for reader, repeats in (("pyarrow", REPEATS), ("read_tables", REPEATS), ("read_chunks", 1)):
        command = [sys.executable, __file__, "--measure", reader, str(path)]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
        seconds, found, peak = min(runs)
        assert found == rows
        peer = peer or seconds
        print(f"  {reader:12} {seconds:6.3f} s  {seconds / peer:5.2f}x  peak {peak / 1e6:4.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for count in sys.argv[1:] or (100_000, 1_000_000):
                compare(Path(folder, "rows.csv"), int(count))
