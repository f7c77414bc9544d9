"""Installation outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import RUN_OPTIONS

CHECKOUT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip"]


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def build_wheel(directory):
    run_command(*PIP, "wheel", "--no-deps", "--wheel-dir", directory, CHECKOUT)
    return next(directory.glob("outrider-*.whl"))


def create_git_url(directory):
    """A repository of the working tree, so that the test sees changes before they are committed."""
    shutil.copytree(CHECKOUT / "src", directory / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, directory)
    git = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy the source"]):
        run_command(*git, *arguments)
    return f"git+{directory.as_uri()}"


@pytest.mark.parametrize("make_package", [build_wheel, create_git_url])
def test_installed_package_trains_and_writes_a_report(tmp_path, make_package):
    target = tmp_path / "installed"
    run_command(
        *PIP, "install", "--no-deps", "--target", target, make_package(tmp_path / "package")
    )
    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    module_path = run_command(
        sys.executable, "-c", "import outrider; print(outrider.__file__)", **process_options
    )
    assert Path(module_path.strip()).is_relative_to(target)

    command = target / "bin/outrider"
    arguments = ["four-rooms", *RUN_OPTIONS, "--steps", 100, "--out", "run"]
    assert "from step 100 of 100" in run_command(command, "train", *arguments, **process_options)
    # The maps and the HTML template are data files, which a build can omit.
    run_command(command, "report", "run", **process_options)
    assert (tmp_path / "run/report.html").is_file()
