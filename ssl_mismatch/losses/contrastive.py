import torch
from torch import Tensor


def same_label_graph(labels: Tensor) -> Tensor:
    return labels[:, None] == labels[None, :]


def graph_contrastive_loss(anchors: Tensor, keys: Tensor, graph: Tensor, temperature: float) -> Tensor:
    """For each anchor, the mean of -log softmax over the keys, weighted by its row of the graph."""
    log_probabilities = (anchors @ keys.T / temperature).log_softmax(1)
    return -((graph * log_probabilities).sum(1) / graph.sum(1)).mean()


def supervised_contrastive_loss(embeddings: Tensor, graph: Tensor, temperature: float) -> Tensor:
    """As above within one set of embeddings, where none is its own positive or negative."""
    itself = torch.eye(len(embeddings), dtype=torch.bool, device=embeddings.device)
    log_probabilities = (embeddings @ embeddings.T / temperature).masked_fill(itself, -torch.inf).log_softmax(1)
    graph = graph * ~itself
    return -((graph * log_probabilities.masked_fill(itself, 0)).sum(1) / graph.sum(1)).mean()
