"""Prints what Hugging Face's own libraries make of some inputs, as JSON.

Usage: python datasets_peer.py JOB_AS_JSON, with these keys:
  folders   for each, the `file` column of each split, as `datasets` resolves them
  trainings for each {model, data, reward, tokens}, one step of TRL's GRPOTrainer, in which the model answers `tokens`
"""

import json
import runpy
import sys
import tempfile

import datasets
import torch
from trl import GRPOConfig, GRPOTrainer


def splits_of(folder: str, cache: str) -> dict[str, list[str]]:
    return {name: list(split["file"]) for name, split in datasets.load_dataset(folder, cache_dir=cache).items()}


def train(model: str, data: str, reward: str, tokens: list[list[int]], scratch: str) -> None:
    kind = {"jsonl": "json"}.get(data.rpartition(".")[2], data.rpartition(".")[2])
    rows = datasets.load_dataset(kind, data_files=data, cache_dir=scratch)["train"]
    config = GRPOConfig(
        output_dir=scratch, max_steps=1, num_generations=2, per_device_train_batch_size=2 * len(rows), use_cpu=True,
        bf16=False, shuffle_dataset=False, report_to="none", save_strategy="no", gradient_checkpointing=False,
    )
    trainer = GRPOTrainer(model, runpy.run_path(reward)["record"], config, rows)

    def generate(input_ids: torch.Tensor, **_: object) -> torch.Tensor:
        """Two trainers draw different tokens, so this one is given the other's."""
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in tokens], batch_first=True)
        return torch.cat([input_ids, padded], dim=1)

    trainer.model.generate = generate
    trainer.train()


def main() -> None:
    job = json.loads(sys.argv[1])
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        for training in job["trainings"]:
            train(**training, scratch=scratch)
        print(json.dumps([splits_of(folder, scratch) for folder in job["folders"]]))


if __name__ == "__main__":
    main()
