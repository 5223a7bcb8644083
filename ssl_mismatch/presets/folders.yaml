# Your own images: --data.labeled PATH --data.unlabeled PATH. The network is pretrained and frozen.
model: {class_path: PoolMatch, backbone: vit_small_patch14_dinov2.lvd142m}
data: {class_path: FolderDataModule, batch_size: 32}
trainer: {max_steps: 1000}
