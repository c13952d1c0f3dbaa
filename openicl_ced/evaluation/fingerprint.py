"""Tell models apart by what they are, since a name may stand for many sets of weights."""

import hashlib
import json
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTunerLayer

_IDLE_SETTINGS = {"_name_or_path", "transformers_version", "architectures", "_from_model_config"}
_PROBE = " Two  lines,\nCafé 雪"  # shows a tokenizer's normalising, and the tokens that it adds


def fingerprint(model: Any, tokenizer: Any) -> str:
    """A hash of the weights, the configuration, the adapters in use and the tokenizer."""
    configs = [config.to_dict() for config in (model.config, model.generation_config)]
    layers = [module for module in model.modules() if isinstance(module, BaseTunerLayer)]
    described = [
        [{key: config[key] for key in config.keys() - _IDLE_SETTINGS} for config in configs],
        [(a.active_adapters, a.disable_adapters, getattr(a, "scaling", None)) for a in layers],
        [tokenizer.get_vocab(), tokenizer.eos_token_id, tokenizer(_PROBE)["input_ids"]],
    ]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
    for name, tensor in model.state_dict().items():
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.is_meta:  # offloaded to disk, as it was loaded
            digest.update(model.name_or_path.encode())
        else:
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
