"""A joint loss's passes on given scores, outside a fit."""

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.data.labels import Inputs, read_labels
from gpuboost.objectives.base import RANKING


def label_rows(task, y, weights=None, qid=None):
    queries = (np.arange(len(y)) % 5 if qid is None else qid, None) if task == RANKING else None
    return read_labels(Inputs(None, y, weights, queries=queries), len(y), task.read_target)


def find_derivatives(objective, labels, scores, fraction=1.0, key=0):
    pairs = np.full((len(scores), 2), np.nan, np.float32)
    CpuBackend(1).bind_passes(objective.plan_derivatives(labels, fraction), scores, pairs, 0)(key)
    return pairs


def find_loss(objective, labels, scores):
    """The weighted sum. A scale stays as it is."""
    losses, joint = np.full(len(scores), np.nan), objective.plan_losses(labels)
    passes = joint.passes[:1] if objective.name == "aft" else joint.passes
    CpuBackend(1).bind_passes(joint._replace(passes=passes), scores, 0, losses)(0)
    return losses.sum() if labels.weights is None else losses @ labels.weights
