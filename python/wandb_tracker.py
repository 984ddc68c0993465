"""Holds one Weights & Biases run for src/run/trackers/wandb.ts. Requests and replies are lines of JSON on descriptor 3."""

import json
import os
from typing import Any

# The name of the x axis in Transformers' runs, so that a panel can show those beside ours.
STEP = "train/global_step"


def connect(id: str, name: str, folder: str, settings: dict[str, Any]) -> Any:
    try:
        import wandb
    except ModuleNotFoundError as error:
        raise RuntimeError(f"{error}; pip install wandb, or set PYTHON to a Python that has it") from error

    run = wandb.init(
        id=id,
        resume="allow",
        project=os.environ.get("WANDB_PROJECT") or "grpo-ma",
        name=os.environ.get("WANDB_NAME") or name,
        dir=os.environ.get("WANDB_DIR") or folder,
        # The console and the system's metrics would be those of this script, and not of the training.
        settings=wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True, x_save_requirements=False),
    )
    run.config.update(settings, allow_val_change=True)
    run.define_metric("*", step_metric=STEP)
    return run


def log(run: Any, point: dict[str, Any]) -> None:
    """Each point has a fixed row of the history, so the service's last row tells which points it has."""
    row = 2 * point["step"] + (point["log"] == "eval")
    run.log({**point["values"], STEP: point["step"]}, step=row, commit=True)


def describe(run: Any) -> dict[str, Any]:
    """Says which points a resumed run has on the service, since the client gives up on some errors without raising."""
    if run.offline:
        return {}
    if not run.resumed:
        return {"url": run.url}
    last_row = run.step - 1
    return {"url": run.url, "arrived": {"train": last_row // 2, "eval": (last_row - 1) // 2}}


def main() -> None:
    run = None
    os.set_inheritable(3, False)
    with open(3, encoding="utf-8", closefd=False) as requests:
        for line in requests:
            request = json.loads(line)
            reply = {"id": request["id"]}
            try:
                if "connect" in request:
                    run = connect(**request["connect"])
                    reply["value"] = describe(run)
                elif "points" in request:
                    for point in request["points"]:
                        log(run, point)
                else:
                    run.finish(exit_code=0 if request["outcome"] == "finished" else 1)
                    run = None
            except Exception as error:
                reply["error"] = str(error).rstrip(".") or type(error).__name__
            os.write(3, f"{json.dumps(reply)}\n".encode())
    # The requests have ended with the run still open, so the trainer was killed.
    if run is not None:
        run.finish(exit_code=1)


if __name__ == "__main__":
    main()
