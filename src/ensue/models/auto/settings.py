"""The settings of `auto`, and of its parts."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field

from ensue.errors import EnsueError, mention
from ensue.models.registry import find_model
from ensue.models.settings import Settings
from ensue.models.transformer.tempo import TempoSettings


class AutoSettings(TempoSettings):
    """The settings of `tempo`, which go to that part, and these."""

    parts: str = ""  # further models to retrieve and score with, joined by +
    shortlist: int = Field(100, ge=1, le=2000)  # the candidates of `tempo`; every other part has half as many
    part_settings: dict[str, dict[str, Any]] = {}  # given as PART.KEY=VALUE; after fitting, all that were used
    whole_rows: bool = True  # counts and similarity score every item; a fit turns this off for a large catalogue
    habits: bool = True  # where repeats are allowed, read how steadily users come back for each item
    carts: bool = True  # learn a second ranker, for requests with a basket
    shown_share: float | None = Field(None, gt=0, le=1)  # of the ranker's loss; by default, the most that does no harm

    @classmethod
    def parse(cls, given: Mapping[str, Any], model: str) -> Self:
        own = {key: value for key, value in given.items() if "." not in key}
        super().parse(own, model)  # so that `part_settings`, as a report shows it, is sound before it is added to
        for key in given.keys() - own.keys():
            part, _, name = key.partition(".")
            by_part = own.get("part_settings", {})
            own["part_settings"] = by_part | {part.lower(): by_part.get(part.lower(), {}) | {name: given[key]}}
        settings = super().parse(own, model)
        names = settings.part_names(two_sided=True)
        if "auto" in names or not settings.part_settings.keys() <= {*names, "cooccurrence"}:
            raise EnsueError(
                "auto takes settings only for its parts, and other models as parts: "
                f"{mention('--set', {'parts': 'caser+stam'})}."
            )
        for name in [*names, "cooccurrence"]:
            settings.of_part(name)
        return settings

    def part_names(self, two_sided: bool) -> list[str]:
        names = ["tempo", "transitions", "trending"]
        if two_sided:
            names.append("recency")
        names += [find_model(name).name for name in self.parts.replace(",", "+").split("+") if name.strip()]
        return list(dict.fromkeys(names))

    def of_part(self, name: str) -> Settings:
        values = self.part_settings.get(name, {})
        if name == "tempo":
            values = self.model_dump(include=self.model_fields_set & TempoSettings.model_fields.keys()) | values
        return find_model(name).settings_type.parse(values, name)

    def searched_part(self) -> tuple[str, Settings]:
        return "tempo", self.of_part("tempo")
