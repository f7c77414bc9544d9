"""Time Outrider against Stable-Baselines3, SBX and rejax, and print Markdown tables.

Each measurement has its own process. They run one at a time, and the repeats are interleaved
so that a temporary slowdown of the machine affects both sides of a comparison.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from cases import CASES, Comparison
from cells import CELLS, Cell
from measurement import PEERS, Measurement

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
SCRIPTS = {"outrider": "time_outrider", "sb3": "time_sb3", "sbx": "time_sb3", "rejax": "time_rejax"}
GROUPS = list(CELLS | CASES)
CPU_GROUPS = [name for name in GROUPS if name != "seeds"]

Results = dict[Measurement, list[dict]]


def install_peers() -> Path:
    directory = BENCHMARK_DIRECTORY.parent / ".venv-peers"
    python, stamp = directory / "bin" / "python", directory / ".installed"
    requirements = BENCHMARK_DIRECTORY / "peers.txt"
    if not stamp.exists() or stamp.stat().st_mtime < requirements.stat().st_mtime:
        venv.create(directory, with_pip=True)
        install = [python, "-m", "pip", "install", "-r", requirements]
        subprocess.run(install, check=True, stdout=sys.stderr)
        stamp.touch()
    return python


def run_measurement(measurement: Measurement, peers: Path | None, scale: float) -> dict:
    if measurement.job == "command":
        command = [sys.executable, "-m", "outrider", *measurement.arguments]
    else:
        python = sys.executable if measurement.library == "outrider" else peers
        request = vars(measurement) | {"steps": max(1, int(measurement.steps * scale))}
        command = [
            python,
            BENCHMARK_DIRECTORY / f"{SCRIPTS[measurement.library]}.py",
            json.dumps(request),
        ]

    def set_affinity() -> None:
        if measurement.is_single_core:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    with tempfile.TemporaryDirectory() as temporary_directory:
        variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{temporary_directory}/compiled"}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        for _ in range(1 + measurement.has_warm_cache):
            started = time.perf_counter()
            process = subprocess.run(
                command,
                cwd=temporary_directory,
                env=variables,
                capture_output=True,
                text=True,
                preexec_fn=set_affinity,
            )
            seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{measurement.label} failed:\n{process.stderr}")
    if measurement.job == "command":
        return {"value": seconds, "versions": {}}
    return json.loads(process.stdout.splitlines()[-1])


def describe_hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{names[0] if names else platform.machine()}, {cores} cores, {platform.system()}"


def get_median(repeats: list[dict], key: str = "value") -> float:
    return statistics.median(result[key] for result in repeats)


def format_start_up(repeats: list[dict]) -> str:
    return f"{get_median(repeats, 'start_up'):.1f}" if "start_up" in repeats[0] else ""


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def print_cells(cells: list[Cell], results: Results) -> None:
    """A peer that has several settings counts at its fastest."""
    print_row("Cell", "Steps/s", "Updates/s", "Start-up (s)", "Peak MB", *PEERS.values())
    print_row("---", *["--:"] * (4 + len(PEERS)))
    for subject, peers in cells:
        repeats = results[subject]
        row = [f"{get_median(repeats, key):,.0f}" for key in ("value", "updates")]
        row += [format_start_up(repeats), f"{get_median(repeats, 'megabytes'):,.0f}"]
        for library in PEERS:
            rates = [get_median(results[peer]) for peer in peers if peer.library == library]
            row.append(
                f"{get_median(repeats) / max(rates):.2f}x ({max(rates):,.0f})" if rates else ""
            )
        print_row(subject.label, *row)
    print()


def print_comparisons(comparisons: list[Comparison], results: Results, omitted: list) -> None:
    print("| Measurement | Median | Range | Unit | Start-up (s) |\n|---|--:|--:|---|--:|")
    for measurement, repeats in results.items():
        if measurement not in omitted:
            values = [result["value"] for result in repeats]
            median, low, high = (
                f"{x:,.0f}" if x >= 100 else f"{x:.3g}"
                for x in (get_median(repeats), min(values), max(values))
            )
            cells = median, f"{low} to {high}", measurement.unit, format_start_up(repeats)
            print_row(measurement.label, *cells)
    print("\n| Comparison | Ratio |\n|---|--:|")
    for title, subject, baseline, factor in comparisons:
        if baseline:
            print_row(
                title,
                f"{factor * get_median(results[subject]) / get_median(results[baseline]):.2f}",
            )
    print()


def print_platform(results: Results) -> None:
    versions = {
        f"{name} {version}"
        for repeats in results.values()
        for name, version in repeats[0]["versions"].items()
    }
    software = ", ".join([f"Python {platform.python_version()}", *sorted(versions)])
    print(f"{describe_hardware()}. {software}. docs/benchmarks.md gives the method.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=CPU_GROUPS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the timed steps")
    parser.add_argument("--peers-python", type=Path, help="a Python that already has peers.txt")
    options = parser.parse_args()
    if options.repeats < 1 or not options.scale > 0:
        parser.error("--repeats and --scale must be above 0")
    if options.peers_python and not options.peers_python.is_file():
        parser.error(f"--peers-python: there is no {options.peers_python}")

    cells = [cell for name in options.only for cell in CELLS.get(name, [])]
    comparisons = [comparison for name in options.only for comparison in CASES.get(name, [])]
    cell_measurements = [
        measurement for subject, peers in cells for measurement in (subject, *peers)
    ]
    comparison_measurements = [
        measurement
        for pair in comparisons
        for measurement in (pair.subject, pair.baseline)
        if measurement
    ]
    results: Results = {
        measurement: [] for measurement in cell_measurements + comparison_measurements
    }
    peers = None
    if any(measurement.library != "outrider" for measurement in results):
        peers = (options.peers_python or install_peers()).absolute()
    for repeat in range(1, options.repeats + 1):
        for measurement, repeats in results.items():
            repeats.append(run_measurement(measurement, peers, options.scale))
            rate = f"{repeats[-1]['value']:,.1f} {measurement.unit}"
            print(f"[{repeat}/{options.repeats}] {measurement.label}: {rate}", file=sys.stderr)
    if cells:
        print_cells(cells, results)
    if comparisons:
        print_comparisons(comparisons, results, cell_measurements)
    print_platform(results)


if __name__ == "__main__":
    main()
