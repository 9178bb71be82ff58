"""How long help takes"""

import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

from timing import contest, options

options(__doc__)
command = str(Path(sys.executable).with_name("sparring"))
contenders = {
    f"sparring {words}": partial(subprocess.run, [command, *words.split()], check=True, stdout=subprocess.DEVNULL)
    for words in ("--help", "train vision --help", "evaluate --help")
}
contest(contenders, torch.device("cpu"), repeats=5)
