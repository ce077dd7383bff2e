"""Builds a virtual environment with the pinned versions: python install.py [DIRECTORY]

Packages come from the index that pip is configured to use. HEEDFUL_TORCH_INDEX names a mirror of
PyTorch's own index. This file uses old syntax, so that an old Python can print the version error.
"""

import os
import platform
import re
import shutil
import subprocess
import sys

ROOT = os.path.dirname(os.path.abspath(__file__))
TORCH = "torch==2.16.0"
CUDA_BUILD = "cu132"  # the CUDA version of that release on PyPI
TORCH_INDEX = "https://download.pytorch.org/whl"
PROJECT = ".[dev,export,optuna,slurm]"
# uv's list of installed packages, its lines for finished downloads, and downloads under 10 MiB.
HIDDEN_OUTPUT = re.compile(r" [-+~] |\s*(Downloaded|Building|Built|Using) |.*\(\d\.\dMiB\)$")


def select_torch_build(system, has_nvidia_gpu):
    """Return the build to take from PyTorch's index, or None if the one on PyPI is right.

    PyPI has the CUDA build for Linux, and the CPU build for Windows.
    """
    if system == "linux" and not has_nvidia_gpu:
        return "cpu"
    if system == "win32" and has_nvidia_gpu:
        return CUDA_BUILD
    return None


def describe_torch(has_cuda):
    return "PyTorch with CUDA (about 3 GB)" if has_cuda else "PyTorch for the CPU (about 200 MB)"


def read_pip_index(python):
    """Return the index URL in pip's configuration, which uv does not read, or None."""
    settings = subprocess.check_output([python, "-m", "pip", "config", "list"], text=True)
    urls = re.findall(r"^(?:global|install)\.index-url='(.+)'$", settings, re.MULTILINE)
    return os.environ.get("PIP_INDEX_URL") or (urls[-1] if urls else None)


def install_packages(python, arguments, shows_errors=True):
    """Run `uv pip install`, print its large downloads, and return whether it succeeded."""
    command = [python, "-m", "uv", "pip", "install", "--system-certs", "--color=never"] + arguments
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stderr:
            if not HIDDEN_OUTPUT.match(line) and (shows_errors or line.startswith("Downloading")):
                print("  " + line.rstrip(), flush=True)
    return process.returncode == 0


def install_torch(python, build):
    """Install `build` from PyTorch's index. If that fails, say what PyPI supplies instead."""
    index = os.environ.get("HEEDFUL_TORCH_INDEX", TORCH_INDEX).rstrip("/") + "/" + build
    arguments = ["--no-deps", "--default-index", index, TORCH + "+" + build]
    if not install_packages(python, arguments, shows_errors=False):
        print("Cannot install PyTorch from " + index + ". HEEDFUL_TORCH_INDEX can name a mirror.")
        print("Taking " + describe_torch(build == "cpu") + " from PyPI instead.", flush=True)


def create_environment(directory):
    """Create a virtual environment that has uv, and return the path of its Python."""
    python = os.path.join(directory, "Scripts" if os.name == "nt" else "bin", "python")
    pip = [python, "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
    for command in (
        [sys.executable, "-m", "venv", directory],
        pip + ["-c", "constraints.txt", "uv"],
    ):
        if subprocess.call(command, cwd=ROOT):
            sys.exit("This command failed: " + " ".join(command))
    return python


def main():
    if sys.version_info < (3, 15):
        sys.exit(
            "heedful needs Python 3.15 or later, and this is "
            + platform.python_version()
            + ". Select another, as in: make demo PYTHON=python3.15"
        )
    directory = os.path.abspath(sys.argv[1] if sys.argv[1:] else os.path.join(ROOT, ".venv"))
    has_nvidia_gpu = bool(shutil.which("nvidia-smi"))
    print("Installing into " + directory)
    print(
        "The first run downloads "
        + describe_torch(has_nvidia_gpu)
        + " and about 350 MB of other packages.",
        flush=True,
    )
    python = create_environment(directory)
    pip_index = read_pip_index(python)
    if pip_index and "UV_INDEX_URL" not in os.environ:
        os.environ.setdefault("UV_DEFAULT_INDEX", pip_index)
    build = select_torch_build(sys.platform, has_nvidia_gpu)
    if build:
        install_torch(python, build)
    if not install_packages(python, [TORCH, "-c", "constraints.txt", "-e", PROJECT]):
        sys.exit(1)


if __name__ == "__main__":
    main()
