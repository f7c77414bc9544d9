"""Environments that block or start processes. Workers import this, so it must not import JAX."""

import os
import signal
import subprocess
import time

from support.cue_env import CueEnv


class HangingEnv(CueEnv):
    """At its step `hang_step`, it sends SIGTERM to `parent_pid` and hangs."""

    def __init__(self, hang_step, parent_pid):
        self.remaining_steps, self.parent_pid = hang_step, parent_pid

    def get_reward(self, action):
        self.remaining_steps -= 1
        if self.remaining_steps == 0:
            os.kill(self.parent_pid, signal.SIGTERM)
            time.sleep(600)
        return 0.0


class SimulatorEnv(CueEnv):
    """The reward is the exit status of a child process that it terminates."""

    def get_reward(self, action):
        with subprocess.Popen(["sleep", "30"]) as simulator:
            simulator.terminate()
        return simulator.returncode
