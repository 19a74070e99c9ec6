"""All that a model needs. docs/own-model.md explains these names, and they are promised to stay."""

from ensue.data.candidates import Candidates
from ensue.data.events import Events
from ensue.data.histories import Histories
from ensue.data.past import Past, Timeline
from ensue.data.task import Task
from ensue.models.base import Batches, Learner, Model, shuffled_groups
from ensue.models.memory import require_memory
from ensue.models.negatives import unseen_items
from ensue.models.registry import all_models, find_model
from ensue.models.settings import LearnerSettings, Settings, Span
from ensue.models.trainer import Trainer
from ensue.nn.softmax import softmax_loss
from ensue.nn.tables import IdTable, by_code

__all__ = [
    "Batches",
    "Candidates",
    "Events",
    "Histories",
    "IdTable",
    "Learner",
    "LearnerSettings",
    "Model",
    "Past",
    "Settings",
    "Span",
    "Task",
    "Timeline",
    "Trainer",
    "all_models",
    "by_code",
    "find_model",
    "require_memory",
    "shuffled_groups",
    "softmax_loss",
    "unseen_items",
]
