"""How graph-cut combines the prior's results with and without background prompts."""

import numpy as np
import pytest

import energyseg as es
from energyseg.core.progress import NO_PROGRESS
from energyseg.segment.graph_cut import corrections
from energyseg.segment.graph_cut.network import PromptPrior, Prompts

RADII = np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0).astype(np.float32)


@pytest.mark.parametrize(
    ("click_index", "full_confidence", "is_far_side_kept"),
    [(41, 0.84, True), (32, 0.84, False), (32, 0.7, True), (41, 0.87, False)],
    ids=["shallow click", "deep click", "deep click, large increase", "no confidence increase"],
)
def test_click_stays_local_by_depth_and_confidence_increase(
    monkeypatch, click_index, full_confidence, is_far_side_kept
):
    def predict_spheres(prior, prompts, progress):
        radius, confidence = (6, full_confidence) if len(prompts.background) else (18, 0.88)
        return es.Volume(radius - RADII, np.eye(4)), confidence

    monkeypatch.setattr(corrections, "predict_structure", predict_spheres)
    prior = PromptPrior([es.Volume(RADII, np.eye(4))], "learned")
    prompts = Prompts(np.array([[24, 24, 24]]), np.array([[24, 24, click_index]]))
    logits = corrections.predict_corrected_structure(prior, prompts, NO_PROGRESS).array
    assert logits[24, 24, click_index] < 0
    assert (logits[24, 24, 8] > 0) == is_far_side_kept
