"""The built-in bonuses by name, and their conversion to and from JSON."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from outrider.config import Settings, check_setting_names
from outrider.errors import UsageError, make_unknown_name_error
from outrider.exploration.bonus import Bonus
from outrider.exploration.bonuses.counts import Counts
from outrider.exploration.bonuses.e3b import E3B
from outrider.exploration.bonuses.episodic import Episodic
from outrider.exploration.bonuses.feature_counts import FeatureCounts
from outrider.exploration.bonuses.noveld import NovelD
from outrider.exploration.bonuses.prediction_error import RewardError, TDError
from outrider.exploration.bonuses.rnd import RND
from outrider.exploration.bonuses.uncertainty import Uncertainty
from outrider.specs import EnvironmentSpec


@dataclass(frozen=True, kw_only=True)
class AutoBonus(Bonus):
    """`feature-counts` for large images, `counts` for small ones, and otherwise `uncertainty`."""

    name: ClassVar[str] = "auto"


BONUSES: dict[str, type[Bonus]] = {
    bonus.name: bonus
    for bonus in (
        Bonus,
        TDError,
        RewardError,
        Episodic,
        RND,
        Uncertainty,
        Counts,
        FeatureCounts,
        E3B,
        NovelD,
        AutoBonus,
    )
}


def select_bonus(bonus: Bonus, spec: EnvironmentSpec) -> Bonus:
    """`bonus`, or the one that `auto` means for `spec`."""
    if not isinstance(bonus, AutoBonus):
        return bonus
    if spec.has_pixels:
        return FeatureCounts(learning_rate=bonus.learning_rate)
    # Images rarely recur, so nearly every action would stay untried. A small matrix that is not of
    # integers is a table of features or a one-hot position, and not an image.
    has_image = any(
        part.kind == "grid" and (len(part.shape) == 3 or np.issubdtype(part.dtype, np.integer))
        for part in spec.parts
    )
    return (Counts if has_image else Uncertainty)(learning_rate=bonus.learning_rate)


def parse_bonus(value: object) -> Bonus:
    """A bonus from an instance, a name, or the result of `serialize_bonus`."""
    if isinstance(value, Bonus):
        return value
    if value is None or isinstance(value, str):
        value = {"name": str(value).strip().lower()}
    if not isinstance(value, dict):
        raise UsageError(f"bonus must be a name or an instance of outrider.Bonus, not {value!r}.")
    settings = dict(value)
    name = settings.pop("name", "")
    if name not in BONUSES:
        raise make_unknown_name_error("bonus", name, BONUSES)
    check_setting_names(BONUSES[name], settings, name)
    return BONUSES[name](**settings)


def is_builtin_bonus(bonus: Bonus) -> bool:
    return type(bonus) in BONUSES.values()


def serialize_bonus(bonus: Bonus) -> Settings:
    if is_builtin_bonus(bonus):
        return {"name": bonus.name, **bonus.get_settings()}
    return {"custom_class": type(bonus).__qualname__, "settings": repr(bonus)}
