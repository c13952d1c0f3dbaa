"""Write an adapter as a folder that peft opens."""

from pathlib import Path

from peft import IA3Config
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from openicl_ced.backbone.model import Backbone
from openicl_ced.errors import StorageError


def export_peft(backbone: Backbone, adapter: Tensor, folder: Path) -> None:
    model, sites = backbone.model, backbone.sites
    config = IA3Config(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        base_model_name_or_path=model.name_or_path or None,
        target_modules=[site.name for site in sites],
        feedforward_modules=[site.name for site in sites if site.on_input],
        fan_in_fan_out=isinstance(model.get_submodule(sites[0].name), Conv1D),
        inference_mode=True,
    )
    scales = (1 + adapter.float()).split([site.width for site in sites])
    weights = {
        f"base_model.model.{site.name}.ia3_l": scale.unsqueeze(0 if site.on_input else 1).clone()
        for site, scale in zip(sites, scales, strict=True)
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        config.save_pretrained(str(folder))
    except (OSError, SafetensorError) as error:
        raise StorageError(f"cannot write the adapter to {folder}: {error}") from error
