import torch

from ensue.nn import precision


def test_each_step_in_mixed_precision_sees_the_weights_of_the_last(monkeypatch):
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda device: True)
    layer, outputs = torch.nn.Linear(1, 1, bias=False), []
    with precision.default_modes():
        for weight in (1.0, 2.0):
            torch.nn.init.constant_(layer.weight, weight)
            with precision.mixed_precision(torch.device("cpu")):
                outputs.append(layer(torch.ones(1, 1)))
    assert outputs[0].dtype == torch.bfloat16
    assert [output.item() for output in outputs] == [1.0, 2.0]
