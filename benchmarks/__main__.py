"""The speed and memory benchmarks, one after another, each in a process of its own.

python -m benchmarks [PAIR...]
"""

import subprocess
import sys

from benchmarks.common import hardware


def main(pairs: list[str]) -> None:
    print(hardware())
    jobs = [[f"benchmarks.{name}", pair] for name in ("kernel", "speed", "memory") for pair in pairs]
    for job in [*jobs, ["benchmarks.dashboard"], ["benchmarks.stroke"], ["benchmarks.video"]]:
        print(flush=True)
        subprocess.run([sys.executable, "-m", *job], check=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["fashion"])
