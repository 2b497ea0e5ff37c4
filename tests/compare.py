import torch


def relative_error(got, wanted):
    got, wanted = (torch.as_tensor(values).double() for values in (got, wanted))
    assert got.shape == wanted.shape
    return float((got - wanted.to(got.device)).norm() / wanted.norm())
