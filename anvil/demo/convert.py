"""Turns SmolLM2's safetensors checkpoint into a GGUF file, with numpy alone."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]

_FORMATS = {
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
QUANTIZATIONS = tuple(_FORMATS)


def convert(checkpoint: Path, target: Path, quantization: str) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    tensor_type, file_type = _FORMATS[quantization]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _describe_network(writer, config)
    _describe_tokenizer(writer, checkpoint, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(checkpoint / "model.safetensors"):
        if ".q_proj." in name:
            weights = _halves_to_pairs(weights, config["num_attention_heads"])
        elif ".k_proj." in name:
            weights = _halves_to_pairs(weights, config["num_key_value_heads"])
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if renamed is None:
            raise ValueError(f"the checkpoint has the unexpected tensor {name}")
        stored = tensor_type if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(renamed, gguf.quants.quantize(weights, stored), raw_dtype=stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, checkpoint: Path, config: dict[str, Any]) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    settings = json.loads((checkpoint / "tokenizer_config.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def _tensors(path: Path) -> Iterator[tuple[str, Weights]]:
    """numpy has no bfloat16, but one is just the upper half of a float32."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    for name, entry in sorted(json.loads(raw[8:start].tobytes()).items()):
        if name == "__metadata__":
            continue
        first, last = entry["data_offsets"]
        upper = raw[start + first : start + last].view("<u2").astype(np.uint32)
        yield name, (upper << 16).view(np.float32).reshape(entry["shape"])


def _halves_to_pairs(weights: Weights, heads: int) -> Weights:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    rows = np.arange(len(weights)).reshape(heads, 2, -1)
    return weights[np.stack([rows[:, 0], rows[:, 1]], axis=-1).ravel()]
