"""`report`, and the report of a study."""

from collections.abc import Callable, Sequence
from pathlib import Path

from outrider.agents.registry import AgentLike
from outrider.agents.serialization import UserCode
from outrider.config import parse_names
from outrider.envs.registry import EnvLike
from outrider.errors import FolderError
from outrider.exploration.bonus import Bonus
from outrider.networks.torso import EncoderFactory
from outrider.reporting import ngu_figures
from outrider.reporting.atari_figures import ATARI_STUDIES, plot_atari_figures
from outrider.reporting.edqn_figures import plot_edqn_game_figures, plot_edqn_grid_figures
from outrider.reporting.episode import make_episode_section
from outrider.reporting.figures import plot_learning_curves
from outrider.reporting.minigrid_figures import plot_minigrid_figures
from outrider.reporting.page import Section, tabulate_settings, write_page
from outrider.reporting.plotting import RenderedFigure
from outrider.reporting.run_report import write_run_report
from outrider.reporting.spreadsheets import write_spreadsheets
from outrider.reporting.suite_figure import plot_suite_figures
from outrider.results.comparison import Comparison
from outrider.results.overall import OVERALL_HEADING, summarize_agents
from outrider.results.study import STUDY_FILE
from outrider.results.success import MINIGRID_STUDIES, SUCCESS_HEADING, tabulate_successes
from outrider.results.tables import tabulate_overall, tabulate_summaries
from outrider.runtime.precision import use_32_bits
from outrider.storage.atomic_io import write_atomically
from outrider.training.run_directory import RUN_FILE, EnvKwargs, PathLike

SUCCESS_FILE = "success.txt"
# By reproduction. Each returns figures by file name, which are also saved beside the report.
_FIGURE_FUNCTIONS: dict[str, Callable[[Comparison, Path], dict[str, RenderedFigure]]] = {
    "exploration": plot_suite_figures,
    "scout-parts": plot_suite_figures,
    "edqn-grid": plot_edqn_grid_figures,
    "edqn-atari": plot_edqn_game_figures,
    "edqn-atari-small": plot_edqn_game_figures,
    "edqn-minatar": plot_edqn_game_figures,
    "ngu-disco-maze": ngu_figures.plot_maze_figures,
    "ngu-disco-maze-21": ngu_figures.plot_maze_figures,
    "ngu-minigrid": ngu_figures.plot_learning_figures,
    "agent57-coin": ngu_figures.plot_coin_figures,
    **dict.fromkeys(MINIGRID_STUDIES, plot_minigrid_figures),
    **dict.fromkeys(ATARI_STUDIES, plot_atari_figures),
}
_NOTES = [
    "Solved: the run's policy, which is the one that evaluated best unless keep_best is off, "
    "meets the threshold on held-out episodes. The interval is the Wilson interval. At end: the "
    "last weights met it in their evaluation.",
    "Other values are interquartile means over seeds, with 95% bootstrap intervals. Route is "
    "the episode length of the runs that solved a map. Explorer is the return of the exploration "
    "policy that was saved with the run's policy.",
    "A run that never received a positive reward, or did not solve the task, counts at the full "
    "step budget. A run that failed or diverged counts as both, and at the lowest return of "
    "any policy on that environment. Pending runs have not ended, and are not counted.",
]
_COVERAGE_NOTE = (
    "Coverage is the fraction of the environment that the run's policy visits in one episode. "
    "A run that failed or diverged counts at 0."
)


@use_32_bits()
def report(
    folder: PathLike,
    *,
    fields: Sequence[str] | None = None,
    env: EnvLike | None = None,
    env_kwargs: EnvKwargs | None = None,
    wrappers: Sequence[str] | None = None,
    agent: AgentLike | None = None,
    encoder: EncoderFactory | None = None,
    bonus: Bonus | None = None,
) -> Path:
    """Write `report.html` in a run or study directory, and return its path.

    For a run, `fields` are the two axes of its heat map. The other arguments are those of `watch`,
    and let it play an episode if the run used custom code.
    """
    directory = Path(folder).expanduser()
    if (directory / STUDY_FILE).is_file():
        return write_study_report(Comparison.read(directory), directory)
    if (directory / RUN_FILE).is_file():
        names = (
            None if fields is None else parse_names("fields", fields, " Write an index as text.")
        )
        code = UserCode(agent, encoder, bonus)
        episode = make_episode_section(directory, env, env_kwargs, wrappers, code)
        return write_run_report(directory, names, episode)
    raise FolderError(
        f"{directory} contains neither a run nor a comparison: it has no {RUN_FILE} or "
        f"{STUDY_FILE}. Pass the directory that train, compare or reproduce wrote."
    )


@use_32_bits()
def write_study_report(comparison: Comparison, directory: Path) -> Path:
    """Write the report, with its CSV files and figures, and return its path."""
    write_spreadsheets(comparison, directory)
    study = comparison.study
    sections = [make_env_section(comparison, env) for env in study.envs]
    if overall := summarize_agents(study, comparison.runs):
        sections.insert(0, Section("Overall", [f"{OVERALL_HEADING}."], tabulate_overall(overall)))
    if study.title in MINIGRID_STUDIES:
        write_atomically(directory / SUCCESS_FILE, f"{comparison.table()}\n".encode())
        table = tabulate_successes(study, comparison.runs)
        sections.insert(0, Section("Success rates", [SUCCESS_HEADING], table))
    if comparison.failures:
        sections.append(Section("Runs that failed", comparison.failures))
    plot_figures = _FIGURE_FUNCTIONS.get(study.title)
    if plot_figures and (figures := plot_figures(comparison, directory)):
        for name, figure in figures.items():
            write_atomically(directory / name, figure.png)
        sections.append(Section("Figures", figures=list(figures.values())))
    has_coverage = any(map(comparison.has_coverage, study.envs))
    sections.append(Section("How to read this", _NOTES + [_COVERAGE_NOTE] * has_coverage))
    ended_count = sum(run.status != "pending" for run in comparison.runs)
    subtitle = f"{ended_count:,} of {len(comparison.runs):,} runs have ended."
    subtitle = f"{study.description}. {subtitle}" if study.description else subtitle
    return write_page(directory, study.title or directory.resolve().name, subtitle, sections)


def make_env_section(comparison: Comparison, env: str) -> Section:
    settings = {c.agent: c.run_settings for c in comparison.study.get_conditions(env)}
    return Section(
        env,
        [f"{comparison.format_heading(env)}."],
        tabulate_summaries(comparison.summarize_env(env)),
        [plot_learning_curves(comparison, env)],
        {"Settings": tabulate_settings(settings)},
    )
