"""How weights start when training from scratch."""

from torch import nn

from headwise.spec.settings import Initialisation


def initialise(model: nn.Module, scheme: Initialisation = "normal") -> None:
    """`normal` is BERT's, with a deviation of 0.02; `xavier` and `kaiming` scale with the width."""
    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        elif isinstance(module, nn.LayerNorm | nn.RMSNorm):
            module.reset_parameters()
        elif isinstance(module, nn.Linear):
            if module.bias is not None:
                nn.init.zeros_(module.bias)
            if id(module.weight) in tables:
                continue
            if scheme == "xavier":
                nn.init.xavier_uniform_(module.weight)
            elif scheme == "kaiming":
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
            else:
                nn.init.normal_(module.weight, std=0.02)
