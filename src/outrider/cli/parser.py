"""Parsing the command line into a command's name and options."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import outrider
from outrider.cli.commands import COMMANDS
from outrider.cli.config_file import apply_config_file
from outrider.cli.options import Parser
from outrider.config import Settings, split_inline_settings
from outrider.errors import UsageError, make_unknown_name_error

# Other modules are imported inside functions, so that `outrider --help` does not import JAX.

_ENV_HELP = "a built-in name, a .toml map, a Gymnasium id, module:Id, or SUITE/ID"
_NAME_LISTS = ("envs", "agents", "wrappers", "log_info", "loggers", "fields")
# They are checked after parsing, since a config file may supply them.
_REQUIRED_ARGUMENTS = {"train": {"env": "ENV"}, "compare": {"envs": "ENV", "agents": "--agents"}}


def parse_command_line(arguments: Sequence[str]) -> tuple[str, Settings]:
    name, *tokens = arguments or ["--help"]
    if name not in COMMANDS:
        if name in ("-h", "--help", "help", "--version"):
            _make_root_parser().parse_args(["--help" if name == "help" else name])
        raise make_unknown_name_error("command", name, COMMANDS)
    parser = Parser(prog=f"outrider {name}", description=COMMANDS[name].__doc__)
    _ARGUMENT_BUILDERS[name](parser, tokens)
    options = parser.parse_options(tokens)
    if "env_kwargs" in options:
        options["env_kwargs"] = dict(map(_parse_env_kwarg, options["env_kwargs"]))
    for key, value in options.items():
        if isinstance(value, list) and key not in _NAME_LISTS:
            options[key] = " ".join(value)  # a setting parses its tuple from text
    if "config" in options:
        hint = f"The keys are the options of `{parser.prog} --help`."
        options = apply_config_file(options, parser.list_argument_names(), hint)
    for key, label in _REQUIRED_ARGUMENTS.get(name, {}).items():
        if not options.get(key):
            parser.error(f"the following arguments are required: {label}")
    if ":" in str([options.get(key) for key in ("env", "envs", "eval_env")]):
        sys.path.append(str(Path.cwd()))  # for module:Id; last, so that it shadows no library
    return name, options


def _make_root_parser() -> Parser:
    lines = [f"  {name:<11}{command.__doc__}" for name, command in COMMANDS.items()]
    parser = Parser(
        prog="outrider",
        usage="outrider COMMAND ...",
        description="\n".join([f"{outrider.__doc__}\n\ncommands:", *lines]),
        epilog="Each command has its own --help. To start: outrider train four-rooms",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"outrider {outrider.__version__}")
    return parser


def _add_train_arguments(parser: Parser, tokens: Sequence[str]) -> None:
    from outrider.agents.presets import PRESETS
    from outrider.agents.registry import DEFAULT_AGENT
    from outrider.training.config import DEFAULT_STEPS, RunConfig

    parser.usage = "outrider train ENV [--agent NAME] [--steps N] [--out DIR] [--SETTING VALUE ...]"
    parser.add_argument("env", metavar="ENV", nargs="?", help=_ENV_HELP)
    text = f"{', '.join(PRESETS)}; may include settings, as in edqn:n_step=3 [{DEFAULT_AGENT}]"
    parser.add_argument("--agent", metavar="NAME", help=text)
    parser.add_argument("--steps", metavar="N", help=f"total of all environments [{DEFAULT_STEPS}]")
    parser.add_argument("--out", metavar="DIR", help="a new run directory [one under runs/]")
    parser.add_argument("--init-from", metavar="DIR", help="start from this run's policy")
    parser.add_argument("--demonstrations", metavar="ID", help="a local Minari dataset")
    _add_new_run_arguments(parser)
    parser.add_settings(RunConfig(), "settings of the run")
    _add_ray_settings(parser)
    _add_agent_settings(parser, tokens)


def _add_resume_arguments(parser: Parser, _: Sequence[str]) -> None:
    _add_saved_run_arguments(parser)
    parser.add_argument("--steps", metavar="N", help="the new total [the saved total]")
    _add_monitoring_arguments(parser)
    parser.epilog = "A run's other settings are fixed when it starts."
    _add_ray_settings(parser)


def _add_evaluate_arguments(parser: Parser, _: Sequence[str]) -> None:
    _add_policy_arguments(parser)
    parser.add_argument("--episodes", metavar="N", help="the number of episodes [10]")
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _add_watch_arguments(parser: Parser, _: Sequence[str]) -> None:
    _add_policy_arguments(parser)
    parser.add_argument("--out", metavar="FILE", help="the GIF's path [DIR/POLICY.gif]")
    parser.add_argument("--max-steps", metavar="N", help="truncate the episode here [1000]")


def _add_compare_arguments(parser: Parser, tokens: Sequence[str]) -> None:
    from outrider.training.config import RunConfig

    parser.usage = "outrider compare ENV... --agents A B... [--seeds N] [--steps N] [--out DIR] ..."
    parser.add_argument("envs", metavar="ENV", nargs="*", help=_ENV_HELP)
    agents_help = "each may include settings, as in edqn:n_step=3"
    parser.add_list_option("--agents", "[^-].*", metavar="NAME...", help=agents_help)
    _add_study_arguments(parser)
    parser.add_argument("--first-seed", metavar="S", help="the first of the consecutive seeds")
    parser.add_argument("--steps", metavar="N", help="steps of each run")
    parser.add_argument("--episodes", metavar="N", help="held-out episodes that score each run")
    parser.add_argument("--solved-return", metavar="X", help="the return that counts as solved")
    parser.add_argument("--stop-when-solved", action="store_true", help="stop runs at that return")
    _add_new_run_arguments(parser)
    omitted = ("seed", "actors", "chunk_steps")
    parser.add_settings(RunConfig(), "settings of every run", omit=omitted)
    _add_agent_settings(parser, tokens)


def _add_reproduce_arguments(parser: Parser, _: Sequence[str]) -> None:
    parser.add_argument("name", metavar="NAME", help="see `outrider list`")
    envs_help = "train only on the environments with these labels [all]"
    parser.add_list_option("--envs", "[^-].*", metavar="LABEL...", help=envs_help)
    parser.add_argument("--steps", metavar="N", help="steps of each run [the predefined budgets]")
    _add_study_arguments(parser)


def _add_report_arguments(parser: Parser, _: Sequence[str]) -> None:
    parser.add_argument("folder", metavar="DIR", help="the directory of a run or a comparison")
    text = "two observation fields for a run's heat map, as the report names them"
    parser.add_list_option("--fields", "[^-].*", metavar="NAME NAME", help=text)
    parser.add_argument("--env", metavar="ENV", help="plays an episode if the run used module:Id")
    _add_env_arguments(parser)


def _add_export_arguments(parser: Parser, _: Sequence[str]) -> None:
    parser.add_argument("run_directory", metavar="DIR", help="a run directory")
    parser.add_argument("--out", metavar="FILE", help="the ONNX file's path [DIR/policy.onnx]")


def _add_new_run_arguments(parser: Parser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of arguments")
    _add_env_arguments(parser)
    _add_monitoring_arguments(parser)
    text = "keys of info whose last value in each episode is logged"
    parser.add_list_option("--log-info", "[^-].*", metavar="KEY...", help=text)


def _add_monitoring_arguments(parser: Parser) -> None:
    parser.add_argument("--eval-env", metavar="ENV", help="the environment of evaluations")
    text = "also send the metrics to wandb or mlflow"
    parser.add_list_option("--loggers", "(?i:wandb|mlflow)", metavar="NAME...", help=text)


def _add_study_arguments(parser: Parser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the study directory [one under studies/]")
    parser.add_argument("--seeds", metavar="N", help="runs of each agent on each environment")
    parser.add_argument("--jobs", metavar="N", help="concurrent runs [one for each core]")
    _add_ray_settings(parser)


def _add_ray_settings(parser: Parser) -> None:
    from outrider.training.config import RayConfig

    parser.add_settings(RayConfig(), "on a cluster")


def _add_saved_run_arguments(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run directory")
    parser.add_argument("--env", metavar="ENV", help="required if the run used module:Id")
    _add_env_arguments(parser)


def _add_policy_arguments(parser: Parser) -> None:
    _add_saved_run_arguments(parser)
    parser.add_argument("--policy", metavar="NAME", help="task, explorer, or explorer-N [task]")
    parser.add_argument("--seed", metavar="S", help="the seed of the episodes")


def _add_env_arguments(parser: Parser) -> None:
    text = "arguments of the environment; a value is a Python literal, or else a string"
    parser.add_list_option("--env-kwargs", r"\w[\w-]*=.*", metavar="KEY=VALUE...", help=text)
    text = "Gymnasium wrappers, each as NAME, module.NAME or NAME:KEY=VALUE,..."
    parser.add_list_option("--wrappers", r"([\w.]+\.)?[A-Z]\w*(:.*)?", metavar="NAME...", help=text)


def _parse_env_kwarg(pair: str) -> tuple[str, object]:
    from outrider.envs.record import parse_literal

    key, equals, value = pair.partition("=")
    if not (key and equals):
        raise UsageError(f"--env-kwargs takes KEY=VALUE pairs, not {pair!r}.")
    return key.replace("-", "_"), parse_literal(value)


def _add_agent_settings(parser: Parser, tokens: Sequence[str]) -> None:
    """--help lists the selected agent's. Others parse too, so `make_agent` can name their owner."""
    from outrider.agents.presets import PRESETS
    from outrider.agents.registry import BONUS_PREFIX, DEFAULT_AGENT, make_agent
    from outrider.envs.adapters.atari import AtariProtocol
    from outrider.exploration.registry import BONUSES

    preparser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    preparser.add_argument("--agent", "--agents", nargs="?")
    preparser.add_argument("--bonus", nargs="?")
    selected, _ = preparser.parse_known_args(tokens)
    agent = make_agent(split_inline_settings(selected.agent or DEFAULT_AGENT)[0])
    with contextlib.suppress(UsageError):  # the command itself reports an invalid bonus
        agent = make_agent(agent, bonus=selected.bonus) if selected.bonus else agent
    parser.add_settings(agent, f"settings of {agent.name} [defaults for vectors; images differ]")
    if agent.bonus:
        parser.add_settings(agent.bonus, f"settings of the {agent.bonus.name} bonus", BONUS_PREFIX)
    for config in (*(preset.agent for preset in PRESETS.values()), AtariProtocol()):
        parser.add_settings(config, None)
    for bonus_class in BONUSES.values():
        parser.add_settings(bonus_class(), None, BONUS_PREFIX)


_ARGUMENT_BUILDERS: dict[str, Callable[[Parser, Sequence[str]], None]] = {
    "train": _add_train_arguments,
    "resume": _add_resume_arguments,
    "evaluate": _add_evaluate_arguments,
    "watch": _add_watch_arguments,
    "compare": _add_compare_arguments,
    "reproduce": _add_reproduce_arguments,
    "report": _add_report_arguments,
    "export": _add_export_arguments,
    "list": lambda *_: None,
}
