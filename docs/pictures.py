"""Run the examples on some pages of the manual, and keep the plots that they make in `pictures/`."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PICTURES = Path(__file__).parent / "pictures"

for page in map(Path, sys.argv[1:]):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    with tempfile.TemporaryDirectory() as folder:
        for line in (line for kind, text in blocks if kind == "sh" for line in text.splitlines()):
            arguments = shlex.split(line, comments=True)[1:]
            subprocess.run([sys.executable, "-m", "ppl_models", *arguments], cwd=folder, check=True)
        program = "\n".join(text for kind, text in blocks if kind == "python")
        subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, PICTURES)
