"""Prints the log-probabilities that Transformers, or PEFT for an adapter, gives some tokens after a question on an image.

Usage: python vision_peer.py IMAGE QUESTION TOKENS_AS_JSON FOLDER...
"""

import json
import sys
from pathlib import Path

import torch
from peft import PeftConfig, PeftModel
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor
from transformers.models.smolvlm import processing_smolvlm

# SmolVLM2's processor asks for num2words, which it uses only for video.
processing_smolvlm.num2words = str


def log_probs(image: str, question: str, tail: list[int], folder: str) -> list[float]:
    is_adapter = (Path(folder) / "adapter_config.json").exists()
    base = PeftConfig.from_pretrained(folder).base_model_name_or_path if is_adapter else folder
    model, report = AutoModelForImageTextToText.from_pretrained(base, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    slot = model.config.image_token_id
    if is_adapter:
        model = PeftModel.from_pretrained(model, folder)
    processor = AutoProcessor.from_pretrained(base)
    processor.image_processor = AutoImageProcessor.from_pretrained(base, backend="pil")
    content = [{"type": "image"}, {"type": "text", "text": question}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=[text], images=[[Image.open(image)]], return_tensors="pt", add_special_tokens=False)
    ids = torch.cat([inputs["input_ids"], torch.tensor([tail])], 1)
    pixels = {key: value for key, value in inputs.items() if key.startswith(("pixel", "image"))}
    if "image_grid_thw" in pixels:
        pixels["mm_token_type_ids"] = (ids == slot).int()
    if model.config.model_type == "gemma3":
        pixels["token_type_ids"] = (ids == slot).int()
    logits = model(input_ids=ids, **pixels).logits[0, -len(tail) - 1 : -1]
    return logits.log_softmax(-1).gather(-1, torch.tensor(tail)[:, None])[:, 0].tolist()


if __name__ == "__main__":
    print(json.dumps([log_probs(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), folder) for folder in sys.argv[4:]]))
