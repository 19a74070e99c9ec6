"""ensue rollback"""

from ensue.cli import flags
from ensue.progress import progress_bars


def rollback(model: flags.ModelFile) -> None:
    """Go back to the model from before the last update or refit. Nobody who was forgotten comes back."""
    from ensue.workflows.saving import roll_back

    with progress_bars(drawn=False) as callback:
        roll_back(model, callback)
