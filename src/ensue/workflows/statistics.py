"""Working out, before a model is saved, the item statistics that its requests read."""

from dataclasses import replace

from ensue.data.statistics import without_statistics
from ensue.engine.engine import Engine, Request
from ensue.storage.model_file import Artifact


def with_statistics(artifact: Artifact) -> Artifact:
    """One request on each side asks for them, so no model has to list its own. Those of earlier trials are dropped."""
    dataset = replace(artifact.dataset, events=without_statistics(artifact.dataset.events))
    artifact = replace(artifact, dataset=dataset)
    engine = Engine(artifact)
    for side in artifact.models:
        engine.answer(side, [Request()])
    return artifact
