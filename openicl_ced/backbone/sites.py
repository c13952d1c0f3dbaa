"""Where (IA)³ scales a model. An adapter is one offset for each channel of each site, in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from peft.utils import (
    TRANSFORMERS_MODELS_TO_IA3_FEEDFORWARD_MODULES_MAPPING as PEFT_FEEDFORWARD,
)
from peft.utils import TRANSFORMERS_MODELS_TO_IA3_TARGET_MODULES_MAPPING as PEFT_TARGETS
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from openicl_ced.backbone.loading import refusal
from openicl_ced.errors import InputError


@dataclass(frozen=True)
class Site:
    name: str
    width: int
    on_input: bool  # peft's "feedforward": the module's input is scaled, not its output


def linear_weight(module: nn.Module) -> Tensor | None:
    """A linear module's weight as [out, in]; None for any other module."""
    if isinstance(module, Conv1D):
        return module.weight.t()
    return module.weight if isinstance(module, nn.Linear) else None


def find_sites(
    model: PreTrainedModel, targets: Sequence[str] | None, feedforward: Sequence[str] | None
) -> list[Site]:
    family = model.config.model_type
    modules = dict(model.named_modules())
    if targets is None and family not in PEFT_TARGETS:
        raise refusal(
            model,
            "peft lists no (IA)³ modules for it; name them, as in CEDConfig(target_modules="
            '["k_proj", "v_proj", "down_proj"], feedforward_modules=["down_proj"])',
        )
    if unknown := _unmatched(targets or (), modules):
        linear = {n.rpartition(".")[2] for n, m in modules.items() if linear_weight(m) is not None}
        raise InputError(f"target_modules {unknown} are not in the model; it has {sorted(linear)}")

    scaled = [name for name in modules if _matches(name, targets or PEFT_TARGETS[family])]
    if unknown := _unmatched(feedforward or (), scaled):
        raise InputError(f"feedforward_modules {unknown} are not among the target modules")
    if feedforward is None:
        feedforward = PEFT_FEEDFORWARD.get(family, ())
    if not scaled:
        raise refusal(model, "it has none of the modules that peft lists; set target_modules")

    sites = []
    for name in scaled:
        weight = linear_weight(modules[name])
        if weight is None or modules[name] is model.get_output_embeddings():
            raise InputError(f"{name} cannot be a target module: only inner linear layers can")
        on_input = _matches(name, feedforward)
        sites.append(Site(name, weight.shape[1 if on_input else 0], on_input))
    return sites


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or name.endswith(f".{pattern}") for pattern in patterns)


def _unmatched(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    return [p for p in patterns if not any(_matches(name, [p]) for name in names)]
