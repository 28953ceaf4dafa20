"""Makes a GGUF file of a SmolLM model from its publisher's weights, once, and prints the file's path.

The tests use the tiny model, and the accuracy benchmark the 3B one: `convert_model.py SmolLM3-3B`.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import gguf
import ml_dtypes  # noqa: F401 - teaches NumPy the weights' number type
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "models"
Q4, Q8 = gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0


class ModelRecipe(NamedTuple):
    """How to convert one model, and which files it needs besides its configuration and tokenizer."""

    architecture: gguf.MODEL_ARCH
    pre_tokenizer: str
    precision: gguf.GGMLQuantizationType
    files: list[str]


RECIPES = {
    "SmolLM2-135M-Instruct": ModelRecipe(gguf.MODEL_ARCH.LLAMA, "smollm", Q8, ["model.safetensors"]),
    "SmolLM3-3B": ModelRecipe(
        gguf.MODEL_ARCH.SMOLLM3,
        "smaug-bpe",
        Q4,
        ["chat_template.jinja", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
    ),
}


def add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """Copy the model's dimensions from its config.json."""
    for add, key in [
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ]:
        add(config[key])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, recipe: ModelRecipe) -> None:
    """Copy the vocabulary, the merges and the special tokens."""
    tokens = [text for text, _, _ in gguf.BpeVocab(folder).all_tokens()]
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for token in json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]:
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(recipe.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def add_tensors(writer: gguf.GGUFWriter, shard: Path, recipe: ModelRecipe, config: dict[str, Any]) -> None:
    """Quantize and add the tensors of one safetensors file."""
    names = gguf.get_tensor_name_map(recipe.architecture, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    with safe_open(shard, "numpy") as tensors:
        for key in tensors.keys():  # noqa: SIM118 - not a dict
            name = str(names.get_name(key, try_suffixes=[".weight"]))
            values = tensors.get_tensor(key).astype(np.float32)
            if key.endswith(("q_proj.weight", "k_proj.weight")):
                # transformers rotates a head's two halves together, and llama.cpp its neighbouring rows.
                values = values[np.arange(len(values)).reshape(-1, 2, half_head).mT.ravel()]
            if values.ndim == 1:
                writer.add_tensor(name, values)
            else:
                precision = Q8 if name.startswith("token_embd") else recipe.precision
                writer.add_tensor(name, gguf.quantize(values, precision), raw_dtype=precision)


def convert(name: str, target: Path) -> None:
    """Download a model and write it to `target` as GGUF."""
    recipe = RECIPES[name]
    with tempfile.TemporaryDirectory(dir=CACHE) as work:
        folder = Path(work)
        for file in ["config.json", "tokenizer.json", "tokenizer_config.json", *recipe.files]:
            hf_hub_download(f"HuggingFaceTB/{name}", file, local_dir=folder)
        config = json.loads((folder / "config.json").read_bytes())
        writer = gguf.GGUFWriter(folder / target.name, gguf.MODEL_ARCH_NAMES[recipe.architecture])
        add_dimensions(writer, config)
        add_tokenizer(writer, folder, recipe)
        for shard in sorted(folder.glob("*.safetensors")):
            add_tensors(writer, shard, recipe, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        (folder / target.name).replace(target)


def ensure(name: str = "SmolLM2-135M-Instruct") -> Path:
    """Return the path of a model's GGUF file, and make the file if it is missing."""
    target = CACHE / f"{name}.gguf"
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{target}.lock"):
        if not target.exists():
            convert(name, target)
    return target


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(RECIPES):
        sys.exit(f"The models are {', '.join(RECIPES)}.")
    print(ensure(*sys.argv[1:]))
