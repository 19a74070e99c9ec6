import torch
from hypothesis import settings

torch.set_num_threads(1)
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of ids: an archive holds the time at which it was made, and all workers must collect alike."""
    return argname if isinstance(val, bytes) else None
