"""A study continues after SIGINT and after a failed run."""

import json
import os
import signal
import subprocess
import sys

import pytest

# A custom environment and bonus, in a script with no __main__ guard. The environment raises once in
# the second run, and sends SIGINT once in the third.
SCRIPT = """
import dataclasses, json, os, pathlib, signal
import gymnasium, outrider
from outrider.results.comparison import Comparison

working_directory = pathlib.Path.cwd()

def claim_first_attempt(name):
    marker = working_directory / name
    if marker.exists() or not list(working_directory.glob(f"study/runs/*/*/{name}")):
        return False
    marker.touch()
    return True

class OneStepEnv(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    step_count = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.step_count += 1
        if self.step_count == 50 and claim_first_attempt("seed-1"):
            raise RuntimeError("simulator failure")
        if self.step_count == 50 and claim_first_attempt("seed-2"):
            os.killpg(0, signal.SIGINT)
        return 1, 1.0, True, False, {}

@dataclasses.dataclass(frozen=True, kw_only=True)
class ZeroBonus(outrider.Bonus):
    pass

agent = outrider.make_agent("edqn", bonus=ZeroBonus(), hidden=(8,), learning_starts=20)

def run_comparison(seeds):
    return outrider.compare(
        lambda: OneStepEnv(), agent, seeds=seeds, first_seed=0, steps=300, out="study", jobs=1,
        episodes=2, solved_return=1, replay_size=1000,
    )

def print_results(study):
    print(json.dumps([[run.status for run in study.runs], study.failures, study.table()]))

try:
    run_comparison(3)
except outrider.Interrupted as stop:
    (path,) = working_directory.glob("study/runs/*/*/seed-2/*/manifest.json")
    manifest = json.loads(path.read_text())
    print(json.dumps([str(stop), stop.exit_status, manifest["insert_counts"][0]]))
    print_results(Comparison.read(working_directory / "study"))
print_results(run_comparison(4))
"""


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
def test_study_resumes_after_sigint_and_failed_run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        start_new_session=True,  # its SIGINT reaches only its own processes
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    interrupt_output, first_output, second_output = map(json.loads, process.stdout.splitlines())

    message, exit_status, insert_count = interrupt_output
    assert "2 of 3 runs" in message
    assert "run the same command again" in message
    assert exit_status == 128 + signal.SIGINT
    assert 0 < insert_count < 600

    statuses, (failure,), table = first_output
    assert statuses == ["finished", "failed", "pending"]
    assert "seed 1" in failure
    assert "simulator failure" in failure
    assert "1/2" in table

    assert second_output[:2] == [["finished"] * 4, []]
    assert "4/4" in second_output[2]
