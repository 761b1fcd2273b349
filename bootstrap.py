"""Set up .venv beside this file, then run the example or the tests in it. Needs only Python 3.11 or newer.

python3 bootstrap.py example [FOLDER]
python3 bootstrap.py test [PYTEST OPTIONS]
"""

import ctypes
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"


def cuda_extra():
    """The extra that the NVIDIA driver can run, or None without a usable one."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return None
    return "cuda13" if version.value >= 13000 else "cuda12"


def install(purpose):
    """Install the project with that extra, unless this pyproject.toml is already installed from here."""
    extras = ",".join(filter(None, [purpose, cuda_extra()]))
    wanted = hashlib.sha256(bytes(ROOT) + extras.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    receipt = ENVIRONMENT / f"installed-{wanted[:16]}"
    if receipt.exists():
        return
    print(f"Installing dask-gpuboost[{extras}] in {ENVIRONMENT}. This takes a few minutes, once.", flush=True)
    if not PYTHON.with_name("pip.exe" if os.name == "nt" else "pip").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]"], cwd=ROOT, check=True)
    receipt.touch()


def main(purpose=None, *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gpuboost needs Python 3.11 or newer")
    if purpose not in ("example", "test"):
        sys.exit(__doc__)
    install(purpose)
    if purpose == "test":
        workers = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
        subprocess.run([PYTHON, "-P", "-m", "pytest", *workers, *arguments], cwd=ROOT, check=True)
    else:
        subprocess.run([PYTHON.with_name("gpuboost"), "example", *arguments], check=True)
        activate = os.path.relpath(PYTHON.with_name("activate"))
        print(f"\nThose commands need the environment:\n  {activate if os.name == 'nt' else f'source {activate}'}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
