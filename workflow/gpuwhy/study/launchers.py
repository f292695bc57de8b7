"""What a command's words say of the ranks that it starts. Jobs are planned by this, before anything has run."""

import re
from collections.abc import Sequence

MOST_RANKS = 1024
# Each launcher, and its option for the number of ranks.
_COUNTS = {
    r"torchrun|torch\.distributed\.(?:run|launch)": r"--nproc[-_]per[-_]node",
    r"accelerate launch|accelerate\.commands\.launch": r"--num[-_]processes",
    r"deepspeed": r"--num_gpus",
    r"mpirun|mpiexec": r"--?np?",
}


def ranks(command: Sequence[str]) -> int | None:
    """None where it names no launcher, and 1 where it gives no number, as with `--nproc-per-node gpu`."""
    text = " ".join(command)
    for launcher, option in _COUNTS.items():
        if found := re.search(rf"(?:^|[\s/])(?:{launcher})(\s.*)", text, re.DOTALL):
            count = re.search(rf"\s{option}[=\s]+(\d{{1,9}})\b", found[1])
            return min(max(int(count[1]), 1), MOST_RANKS) if count else 1
    return None
