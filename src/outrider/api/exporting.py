"""`export`: a saved policy as an ONNX file."""

from pathlib import Path

from outrider.agents.registry import AgentLike
from outrider.api.loading import load
from outrider.errors import UsageError
from outrider.exploration.bonus import Bonus
from outrider.inference.onnx_model import convert_policy
from outrider.networks.torso import EncoderFactory
from outrider.runtime.precision import use_32_bits
from outrider.storage.atomic_io import write_atomically
from outrider.training.run_directory import PathLike


@use_32_bits()
def export(
    run_directory: PathLike,
    out: PathLike | None = None,
    *,
    agent: AgentLike | None = None,
    encoder: EncoderFactory | None = None,
    bonus: Bonus | None = None,
) -> Path:
    """Write a run's policy as one ONNX file, by default in its directory, and return the path."""
    directory = Path(run_directory).expanduser()
    path = Path(out).expanduser() if out else directory / "policy.onnx"
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"out must end in .onnx, unlike {path}.")
    policy = load(directory, agent=agent, encoder=encoder, bonus=bonus)
    write_atomically(path, convert_policy(policy))
    return path
