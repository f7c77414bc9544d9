"""A finished run."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from outrider.agents.base import AnyAgent
from outrider.config import Settings
from outrider.envs.base import EnvironmentFactory
from outrider.inference.evaluation import Evaluation
from outrider.inference.policy import Policy
from outrider.inference.scoring import score_policy
from outrider.loggers.base import MetricsRow
from outrider.training.run_directory import RunRecord


@dataclass(frozen=True)
class Run:
    policy: Policy  # the task policy, which ignores any bonus
    steps: int
    policy_steps: int  # the step at which the policy was taken
    first_reward_step: int | None
    seconds: float
    folder: Path | None
    metrics: list[MetricsRow] = field(repr=False)
    record: RunRecord = field(repr=False)
    env_factory: EnvironmentFactory = field(repr=False)

    @property
    def agent(self) -> AnyAgent:
        """The agent, with every default resolved."""
        return self.policy.actor.agent

    def evaluate(
        self, episodes: int = 10, *, policy: str = "task", seed: int | None = None
    ) -> Evaluation:
        """Score a policy on held-out episodes."""
        variant = self.policy.get_variant(policy)
        evaluation = score_policy(variant, self.env_factory, self.record.run, episodes, seed)
        return replace(evaluation, solved_return=self.record.solved_return)

    def is_solved(self, evaluation: Evaluation) -> bool | None:
        """None if the environment has no threshold, or `cut_episodes` > 0."""
        return evaluation.is_solved(self.record.solved_return)

    def _repr_html_(self) -> str:
        from outrider.reporting.notebook import render_run

        return render_run(self)

    def get_summary(self) -> Settings:
        """The content of `result.json`."""
        names = ("steps", "policy_steps", "first_reward_step", "seconds")
        return {name: getattr(self, name) for name in names}
