# From your own copies: --data.labeled is TAOP's training set, --data.unlabeled the folder of ODIR's images.
# The paper gives no test set or image size. This assumes a fifth of TAOP, and 64 px.
extends: _ccpl_paper.yaml
data: {class_path: FolderDataModule, test_share: 0.2, image_size: 64}
