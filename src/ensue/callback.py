"""How long work reports to whoever started it."""


class Callback:
    """This one is silent; the command line draws progress, and `tune` prunes."""

    def note(self, message: str) -> None:
        """Something that the user should know."""

    def progress(self, label: str, done: float) -> None:
        """The share of a stage that is done, from 0 to 1."""

    def validated(self, label: str, done: float, score: float) -> None:
        """A validation NDCG@10 during training."""


class Kept(Callback):
    """Keeps the notes, for a caller that returns them."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)
