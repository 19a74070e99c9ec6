"""What a model is handed to fit itself with. `workflows.fitting` has the one implementation."""

from typing import Any, Protocol, Self, TypeVar

from ensue.callback import Callback
from ensue.data.events import Events
from ensue.data.shown_lists import ShownLists
from ensue.data.targets import Targets
from ensue.data.task import Task
from ensue.models.settings import Settings

T = TypeVar("T")


class Trainer(Protocol):
    """It offers no test targets, so they cannot choose anything. A `model` is a `Model`, which imports this."""

    @property
    def events(self) -> Events:
        """The events to learn from."""

    @property
    def seen(self) -> Events:
        """Those of them that are not held out."""

    @property
    def task(self) -> Task: ...

    @property
    def seed(self) -> int: ...

    @property
    def callback(self) -> Callback: ...

    def held_out(self) -> Targets | None:
        """Targets that the model has not learned from: validation events in a fit, and the new ones in an update."""

    def shown_lists(self) -> ShownLists | None:
        """The lists that were shown while those targets came, if any tell a click from none."""

    def validate(self, model: Any) -> float | None:
        """Mean NDCG@10 on a fixed sample of the held-out targets, if there are any."""

    def fit(self, kind: Any, settings: Settings) -> Any:
        """Another model of the same events."""

    def train(self, model: Any) -> None:
        """Run the training loop, and keep the epoch that validates best."""

    def fine_tune(self, model: Any, epochs: int, lr_scale: float) -> None:
        """Run the training loop on weights that are trained already."""

    def train_briefly(self, model: Any) -> None:
        """Run the training loop to its end, with no validation, checkpoint or time limit."""

    def share(self, fraction: float) -> Self:
        """A trainer with this fraction of the time that is left."""

    def seconds_left(self) -> float: ...

    def agreed(self, value: T) -> T:
        """The first process's value, since rounding may differ between machines."""

    def caveat(self, kind: str, message: str) -> None:
        """Tell the user something that must also stand beside the model's results."""
