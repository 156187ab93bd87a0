"""Set petlut up in ./.venv from the lock file, then run the demo or the tests. Needs Python 3.11 or later."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {"install": "", "demo": "", "test": "[test]", "dev": "[test,dev,bitstream]"}
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


def run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=ROOT, check=False).returncode:
        sys.exit(status)


def install(extras: str) -> None:
    wanted = hashlib.sha256(
        b"".join((ROOT / n).read_bytes() for n in ("pyproject.toml", "requirements.lock"))
    )
    stamp = VENV / f"installed{extras}-{wanted.hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing petlut{extras} into {VENV}", flush=True)
    if not shutil.which("python", path=BIN):
        venv.create(VENV, with_pip=True)
    run(BIN / "python", "-m", "pip", "install", "--quiet", "-c", "requirements.lock", "-e", f".{extras}")
    run(BIN / "python", "-m", "compileall", "-q", "host", "fpga", "sim")
    stamp.touch()


def install_programs() -> None:
    """Icarus Verilog for the cocotb benches, Verilator as a linter, and Chromium for the tests of pages."""
    programs = {"iverilog": ["iverilog"], "verilator": ["verilator"], "chromium": BROWSERS}
    missing = [package for package, names in programs.items() if not any(map(shutil.which, names))]
    if not missing:
        return
    print(f"Installing {' and '.join(missing)}", flush=True)
    sudo = ["sudo"] if hasattr(os, "geteuid") and os.geteuid() else []
    if shutil.which("apt-get"):
        run(*sudo, "apt-get", "update", "-qq")
        run(*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "-qq", *missing)
    elif shutil.which("dnf"):
        run(*sudo, "dnf", "install", "-y", *missing)
    elif shutil.which("brew"):
        run("brew", "install", "icarus-verilog", "verilator")
        run(BIN / "playwright", "install", "chromium")
    else:
        sys.exit(f"Install {' and '.join(missing)} with this system's package manager, then run this again.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=EXTRAS, help="dev adds the linters, benchmark peers and FPGA tools")
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="passed on to the demo or to pytest")
    args = parser.parse_args()
    install(EXTRAS[args.job])
    if args.job in ("test", "dev"):
        install_programs()
    if args.job == "demo":
        run(BIN / "petlut", "demo", *args.rest)
    elif args.job == "test":
        run(BIN / "python", "-m", "pytest", "-q", "-n", "auto", "--maxprocesses=4", *args.rest)


if __name__ == "__main__":
    main()
