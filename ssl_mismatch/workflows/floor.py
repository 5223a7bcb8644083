"""Did the pool help? Train the floor beside a run, where that is cheap."""

import copy
import math

import lightning as L
import torch

from ssl_mismatch.checkpoints import arguments_for
from ssl_mismatch.methods.base import Method
from ssl_mismatch.methods.supervised import Supervised
from ssl_mismatch.networks.backbones import is_named_backbone, weights_from_checkpoint

CHEAP_SECONDS = 10


def is_cheap(model: Method) -> bool:
    if not (model.uses_pool and len(model.data.split.test) and model.trainer.world_size == 1):
        return False
    if not is_named_backbone(model.hparams["backbone"]):  # there may be no way to build a fresh one
        return False
    labeled, pool = model.data.batch_size, model.data.pool_batch_size
    seconds = (model.step_log.seconds_per_step or math.inf) * model.steps_done * labeled / (labeled + 1.5 * pool)
    return seconds <= CHEAP_SECONDS or model.network.cacheable


def floor_accuracy(model: Method) -> float:
    """The test accuracy of `Supervised` with this run's recipe, split, steps and first weights."""
    recipe = arguments_for(Method, model.hparams)
    torch.manual_seed(model.data.seed)
    if model.network.frozen:
        with weights_from_checkpoint():
            floor = Supervised(**recipe)
        floor.network.encoder.load_state_dict(model.network.encoder.state_dict())
    else:
        floor = Supervised(**recipe)
    run, data = model.trainer, copy.copy(model.data)
    trainer = L.Trainer(
        max_steps=model.steps_done,
        accelerator=run.strategy.root_device.type,
        devices=1 if run.strategy.root_device.type == "cpu" else run.device_ids,
        precision=run.precision,
        accumulate_grad_batches=run.accumulate_grad_batches,
        gradient_clip_val=run.gradient_clip_val,
        limit_val_batches=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(floor, datamodule=data)
    return trainer.test(floor, data.evaluation_stream({"held_out": data.split.test}), verbose=False)[0]["test/accuracy"]
