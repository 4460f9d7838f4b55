import pytest

import energyseg as es
from energyseg.liver.phantom import generate_abdomen


@pytest.fixture(scope="session")
def portal():
    """A coarse portal phantom and its ground-truth labels."""
    return generate_abdomen(spacing_mm=(3, 2, 2))


@pytest.fixture(scope="session")
def portal_analysis(portal):
    """The findings of the portal phantom, and the progress updates of their analysis."""
    updates = []
    return es.liver.analyse(portal[0], progress=updates.append), updates


@pytest.fixture(scope="session")
def portal_findings(portal_analysis):
    return portal_analysis[0]
