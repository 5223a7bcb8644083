from torch import Tensor


def same_label_graph(labels: Tensor) -> Tensor:
    return labels[:, None] == labels[None, :]


def graph_contrastive_loss(anchors: Tensor, keys: Tensor, graph: Tensor, temperature: float) -> Tensor:
    """For each anchor, the mean of -log softmax over the keys that the graph links to it."""
    log_probabilities = (anchors @ keys.T / temperature).log_softmax(1)
    return -((graph * log_probabilities).sum(1) / graph.sum(1)).mean()
