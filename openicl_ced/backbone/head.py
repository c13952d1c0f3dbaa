"""Read a model's output layer, and prove the reading against the model's own forward pass."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from openicl_ced.backbone.loading import refusal
from openicl_ced.kernels import Head


def read_head(model: PreTrainedModel, probe: dict[str, Tensor]) -> Head:
    layer = model.get_output_embeddings()
    if type(layer) is not nn.Linear:
        raise refusal(model, "it has no plain linear output layer; load it with its LM head")
    config = model.config.get_text_config()
    scale = (getattr(config, "logit_scale", None) or 1) / (
        getattr(config, "logits_scaling", None) or 1
    )
    shift = getattr(model, "final_logits_bias", None)  # BART's, [1, vocabulary]
    softcap = getattr(config, "final_logit_softcapping", None)

    weight = layer.weight.detach()
    bias: Tensor | None = layer.bias
    if scale != 1:
        weight, bias = weight * scale, None if bias is None else bias * scale
    if shift is not None:
        bias = (shift[0] if bias is None else bias + shift[0]).to(weight.dtype)
    head = Head(weight, bias, softcap)
    _require_same_logits(model, head, probe)

    if weight.dtype == torch.float32 or softcap is not None:
        return head
    # GPT-2's logits sit near -100, where bfloat16 steps by 0.5. Taking the mean row from the
    # matrix moves them to zero and leaves the softmax as it was.
    mean = weight.mean(dim=0, dtype=torch.float32)
    return Head(torch.sub(weight, mean, out=torch.empty_like(weight)), bias)


def _require_same_logits(model: PreTrainedModel, head: Head, probe: dict[str, Tensor]) -> None:
    """Feed the output layer states that give large logits, at which any cap or scale shows."""
    layer = model.get_output_embeddings()
    fed: list[Tensor] = []

    def feed(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        (hidden,) = arguments
        wave = torch.arange(hidden.numel(), device=hidden.device).view(hidden.shape).sin()
        fed.append((20 * wave / layer.weight[:256].float().norm(dim=1).mean()).to(hidden.dtype))
        return fed[-1]

    with layer.register_forward_pre_hook(feed), torch.no_grad():
        try:
            theirs = model(**probe, use_cache=False).logits.float()
        except (TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
            raise refusal(model, f"it fails on a short text in {model.dtype}: {error}") from error
        if len(fed) != 1:
            raise refusal(model, "its logits do not come from one call of its output layer")
        ours = head.cap(nn.functional.linear(fed[0], head.weight, head.bias).float())
    tolerance = max(1e-4, 4 * torch.finfo(head.weight.dtype).eps) * ours.abs().max()
    if theirs.shape != ours.shape or not (theirs - ours).abs().max() <= tolerance:
        raise refusal(model, "it changes its logits in a way that is not reproduced here")
