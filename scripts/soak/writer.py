"""Writes a bounded amount at a bounded rate: writer.py KIND MIB MIB_PER_SECOND. It ends quietly on a full disk."""
import mmap
import os
import sys
import time

kind, total, rate = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
MIB = 1 << 20
TEXT = (b"x" * 63 + b"\n") * (MIB // 64)
NOISE = os.urandom(MIB)


def write(name, data, mode="ab"):
    with open(name, mode) as log:
        log.write(data)


def rotate(n, suffix, data):
    write("app.log", data)
    if n % 10 == 9:
        os.rename("app.log", f"app.log.{n // 10}{suffix}")


if kind == "mmap":
    mapped = os.open("app.log", os.O_RDWR | os.O_CREAT)
    os.ftruncate(mapped, total * MIB)
    view = mmap.mmap(mapped, 0)

STEPS = {
    "stdout": lambda n: sys.stdout.buffer.write(TEXT),
    "rotate": lambda n: rotate(n, "", TEXT),
    "compress": lambda n: rotate(n, ".gz", NOISE),
    "tiny": lambda n: [write(f"e{n}-{k}.log", b"x\n") for k in range(256)],
    "mmap": lambda n: view.write(TEXT),
    "append": lambda n: write("stdout", TEXT),
}
start = time.monotonic()
try:
    for step in range(total):
        STEPS[kind](step)
        time.sleep(max(0, start + (step + 1) / rate - time.monotonic()))
except OSError:
    os._exit(3)
