"""Writes a model of a published shape with random bf16 weights, for both trainers to load.

Usage: python make_model.py smollm2-135m|smollm2-135m-vl|one-layer|qwen2.5-3b|tiny FOLDER

Token i is the word "w<i>", so a prompt of n words has exactly n tokens.
"""

import sys

import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast, Qwen2Config

SHAPES = {
    "smollm2-135m": LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=30,
        num_attention_heads=9, num_key_value_heads=3, max_position_embeddings=8192,
        tie_word_embeddings=True, bos_token_id=None, eos_token_id=0,
    ),
    # A thirtieth of that model's work, in the same proportions, for trying settings quickly.
    "one-layer": LlamaConfig(
        vocab_size=1640, hidden_size=576, intermediate_size=1536, num_hidden_layers=1,
        num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True, bos_token_id=None, eos_token_id=0,
    ),
    "qwen2.5-3b": Qwen2Config(
        vocab_size=151936, hidden_size=2048, intermediate_size=11008, num_hidden_layers=36,
        num_attention_heads=16, num_key_value_heads=2, max_position_embeddings=32768,
        tie_word_embeddings=True, bos_token_id=None, eos_token_id=0,
    ),
    "tiny": Qwen2Config(
        vocab_size=49152, hidden_size=64, intermediate_size=128, num_hidden_layers=2,
        num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True, bos_token_id=None, eos_token_id=0,
    ),
}
MEDIA = dict(vision_start="vision_start", vision_end="vision_end", image="image_pad", video="video_pad")
TEMPLATE = (
    "{% for part in messages[0].content %}{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}"
)


def make_vision_model(folder: str) -> None:
    """SmolLM2-135M's sizes in a Qwen2.5-VL, and beside it an image of 1,024 tokens."""
    llama = SHAPES["smollm2-135m"].to_dict()
    text = {key: value for key, value in llama.items() if key.endswith(("_size", "_heads", "_layers", "_token_id"))}
    text["rope_parameters"] = dict(rope_type="default", rope_theta=1e6, mrope_section=[8, 12, 12])
    tower = dict(depth=12, hidden_size=512, intermediate_size=1376, num_heads=8, out_hidden_size=576, fullatt_block_indexes=[5, 11])
    names = [f"w{i}" for i in range(llama["vocab_size"] - len(MEDIA))] + [f"<|{name}|>" for name in MEDIA.values()]
    ids = {f"{key}_token_id": names.index(f"<|{name}|>") for key, name in MEDIA.items()}
    config = transformers.Qwen2_5_VLConfig(text_config=text, vision_config=tower, tie_word_embeddings=True, **ids)
    transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({name: i for i, name in enumerate(names)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(names[-len(MEDIA) :])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0", pad_token="w0")
    processors = transformers.Qwen2VLImageProcessor(), tokenizer, transformers.Qwen2VLVideoProcessor()
    transformers.Qwen2_5_VLProcessor(*processors, chat_template=TEMPLATE).save_pretrained(folder)
    Image.effect_mandelbrot((896, 896), (-2, -1.5, 1, 1.5), 100).convert("RGB").save(f"{folder}/image.png")


def main(shape: str, folder: str) -> None:
    torch.manual_seed(0)
    if shape == "smollm2-135m-vl":
        return make_vision_model(folder)
    config = SHAPES[shape]
    # A CPU is slow to draw billions of weights.
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(config.vocab_size)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0", pad_token="w0").save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
