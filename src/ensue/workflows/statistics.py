"""Working out, before a model is saved, the item statistics that its requests read."""

from dataclasses import replace

from ensue.engine.engine import Engine, Request
from ensue.storage.model_file import Artifact


def with_statistics(artifact: Artifact) -> Artifact:
    """One request on each side asks for them, so no model has to list its own. Those of earlier trials are dropped."""
    artifact = _keeping(artifact, "index")
    engine = Engine(artifact)
    for side in artifact.models:
        engine.answer(side, [Request()])
    return _keeping(artifact, "index", "statistic")


def _keeping(artifact: Artifact, *kinds: str) -> Artifact:
    dataset = artifact.dataset
    return replace(artifact, dataset=replace(dataset, events=dataset.events.keeping(*kinds)))
