"""Time the speed peer: semilearn (USB) training WRN-28-2 on 32x32 images.

    pip install --no-deps --target PEER semilearn==0.3.2
    PYTHONPATH=PEER python time_semilearn.py --method fixmatch --batch 64 --ratio 7

It runs semilearn's own training step, update hooks, data set and PIL augmentation, with
the settings of its CIFAR-10 recipe, and prints one JSON line. Its CUDA-only outer loop
is replaced by a plain one so that it runs on a CPU too. Pixels are random: they do not
change the time. ``--amp`` and ``--workers`` give the peer its best case on a GPU.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
import warnings
from unittest.mock import MagicMock

import numpy as np
import torch
from torchvision import transforms as T

from ssl_mismatch.training.hardware import keep_freed_memory

# Imported by semilearn for audio, text and logging, none of which is timed here.
UNUSED = """aim wandb torchaudio transformers transformers.data transformers.file_utils
transformers.tokenization_utils_base transformers.models.wav2vec2.modeling_wav2vec2
skimage skimage.util progress progress.bar ruamel ruamel.yaml torch.utils.tensorboard"""
POOL, LABELED, CLASSES, WARM_UP = 16660, 2400, 6, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--method", default="fixmatch")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--ratio", type=int, default=7)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--allocator", action="store_true", help="give the peer our command's memory settings")
    options = parser.parse_args()

    if options.allocator:
        keep_freed_memory()
    warnings.simplefilter("ignore")
    sys.modules.update({name: MagicMock() for name in UNUSED.split()})
    with contextlib.redirect_stdout(sys.stderr):
        seconds = time_steps(options)
    print(json.dumps({**vars(options), "seconds_per_step": statistics.mean(seconds)}))


def time_steps(options: argparse.Namespace) -> list[float]:
    import semilearn
    from semilearn.datasets.augmentation import RandAugment

    gpu = torch.cuda.is_available()
    torch.backends.cudnn.benchmark = True
    if not gpu:
        torch.Tensor.cuda = lambda self, *args, **kwargs: self
    total = WARM_UP + options.steps
    config = semilearn.get_config({
        "algorithm": options.method, "net": "wrn_28_2", "use_pretrain": False,
        "dataset": "none", "num_classes": CLASSES, "ulb_dest_len": POOL,
        "batch_size": options.batch, "uratio": options.ratio, "epoch": 1,
        "num_train_iter": total, "optim": "SGD", "lr": 0.03, "ema_m": 0.999,
        "use_cat": True, "amp": options.amp, "gpu": 0, "distributed": False, "world_size": 1,
    })  # fmt: skip
    method = semilearn.get_algorithm(config, semilearn.get_net_builder("wrn_28_2", False), None, None)
    if gpu:
        method.model.cuda()
        method.ema_model.cuda()

    crop = [T.Resize(32), T.RandomCrop(32, 4, padding_mode="reflect"), T.RandomHorizontalFlip()]
    finish = [T.ToTensor(), T.Normalize([0.5] * 3, [0.25] * 3)]
    weak, strong = T.Compose(crop + finish), T.Compose([*crop, RandAugment(3, 5), *finish])

    def loader(size: int, unlabeled: bool, batch: int, workers: int):
        images = np.random.randint(0, 256, (size, 32, 32, 3), dtype=np.uint8)
        data = semilearn.BasicDataset(
            options.method, images, np.arange(size) % CLASSES, CLASSES, weak,
            is_ulb=unlabeled, strong_transform=strong,
        )  # fmt: skip
        # Longer than the timed part, so that the workers never run out of work within it.
        return semilearn.get_data_loader(config, data, batch, num_iters=total + 200, num_epochs=1, num_workers=workers)

    labeled = loader(LABELED, False, options.batch, options.workers)
    pool = loader(POOL, True, options.batch * options.ratio, 2 * options.workers)
    method.epoch = 0  # its own loop would set this
    method.model.train()
    method.call_hook("before_run", "EMAHook")
    stamps = [time.perf_counter()]
    for _, first, second in zip(range(total), labeled, pool, strict=False):
        method.out_dict, _ = method.train_step(**method.process_batch(**first, **second))
        method.call_hook("after_train_step", "ParamUpdateHook")
        method.call_hook("after_train_step", "EMAHook")
        method.it += 1
        if gpu:
            torch.cuda.synchronize()
        stamps.append(time.perf_counter())
    return np.diff(stamps)[WARM_UP:].tolist()


if __name__ == "__main__":
    main()
