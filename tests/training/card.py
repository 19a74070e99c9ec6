"""A stand-in for a GPU. Tensors stay on the CPU, so they have real values, but each knows which device it is on.

As on a real card, an operation fails if it mixes devices, and numpy cannot read a tensor that is on the card.
Torch's `meta` and fake tensors have no values, so no fit could run on them. Backward passes are not checked.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
_ACROSS = ("copy_", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as", "_pack_padded_sequence")
_INDEXING = ("__getitem__", "__setitem__")


def _holder(tensor):
    """What carries the mark, so that views and parameters share it."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _is_on_card(tensor):
    return getattr(_holder(tensor), "on_card", False)


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _marked(result):
    for tensor in _tensors(result):
        _holder(tensor).on_card = True
    return result


def _moved(tensor, to_card):
    if _is_on_card(tensor) == to_card:
        return tensor
    return _marked(tensor.clone()) if to_card else tensor.clone()


def _to(tensor, *arguments, **named):
    device, dtype, *_ = torch._C._nn._parse_to(*arguments, **{k: v for k, v in named.items() if k != "copy"})
    like = _tensors(arguments)
    to_card = _is_on_card(like[0]) if like else _is_on_card(tensor) if device is None else device.type == "cuda"
    converted = tensor.to(dtype or tensor.dtype, copy=named.get("copy", False))
    return _moved(_marked(converted) if _is_on_card(tensor) else converted, to_card)


class Card(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.operations = 0  # on the card
        answers = {"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": False}
        answers |= {"get_rng_state": None, "set_rng_state": None, "is_current_stream_capturing": False}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)

    def __torch_function__(self, function, types, arguments=(), named=None):
        named = dict(named or {})
        name = function.__name__
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu", "is_cuda"):
            on_card = {"device": CARD, "is_cpu": False, "is_cuda": True}[function.__self__.__name__]
            return on_card if _is_on_card(arguments[0]) else function(*arguments)
        if name == "to":
            return _to(*arguments, **named)
        if name == "cpu":
            return _moved(arguments[0], False)
        if named.get("device") is not None and name != "_parse_to":
            result = function(*arguments, **named | {"device": "cpu"})
            return _moved(result, torch.device(named["device"]).type == "cuda")
        tensors = _tensors((arguments, named))
        if not any(map(_is_on_card, tensors)) or name in _ACROSS:
            return function(*arguments, **named)
        if name in ("numpy", "__array__"):
            raise TypeError("numpy cannot read a tensor that is on the card")
        checked = [arguments[0], *_tensors(arguments[2:])] if name in _INDEXING else tensors
        if name != "__setitem__" and any(tensor.dim() and not _is_on_card(tensor) for tensor in checked):
            raise RuntimeError(f"{name} got tensors on the card and on the CPU")
        if name == "__setitem__" and not _is_on_card(arguments[0]) and any(map(_is_on_card, _tensors(arguments[1]))):
            raise RuntimeError("a tensor on the CPU was indexed from the card")
        self.operations += 1
        return _marked(function(*arguments, **named))
