"""Findings of a tiny scan, for tests of their files."""

import functools
import json
from dataclasses import replace

import numpy as np

import energyseg as es
from energyseg.io.manifest import Manifest
from energyseg.liver import measure, outputs, resolve_options
from energyseg.liver.findings import Phase, Study
from energyseg.liver.outputs import MANIFEST_JSON

AFFINE = np.array([[0, -0.8, 0, 5], [0.7, 0, 0, -9], [0, 0, 2.5, 40], [0, 0, 0, 1]])


def make_findings(lesion_count=2):
    structures = np.zeros((6, 20, 30), np.uint16)
    structures[1:5, 1:19, 2:28] = 1
    structures[2, 1:19, 2:28].flat[:lesion_count] = np.arange(lesion_count) + 2
    labels = es.Volume(structures, AFFINE)
    ct = labels.with_array(np.where(structures > 1, 40, 110).astype(np.int16))
    study = Study(
        (Phase("portal", 160, 150, 110),),
        (ct.with_array(ct.array.astype(np.float32)),),
        ct.with_array(np.full(structures.shape, -1, np.float32)),
        ct.with_array(np.full(structures.shape, 4, np.uint8)),
        ct.with_array(np.zeros(structures.shape, np.uint8)),
        (),
    )
    result = measure(ct, labels, study, resolve_options({"resect": "4"}))
    lesions = tuple(replace(lesion, sd_hu=np.nan) for lesion in result.lesions)
    return replace(result, lesions=lesions, warnings=("<b>Careful.",))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def stub_analysis(monkeypatch, get_findings):
    """Replace the analysis and the HTML report. Return the list of each call's options."""
    calls = []

    @functools.wraps(es.liver.analyse)  # the commands take their flags from the signature
    def analyse(*scans, progress, **options):
        calls.append(options)
        return get_findings(*scans, **options)

    monkeypatch.setattr(es.liver, "analyse", analyse)
    monkeypatch.setattr(outputs, "render_html", lambda *_: "")
    return calls


def write_newer_format(path):
    """Make one file of saved results look as if a later release had written it."""
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    manifest_path = path.with_name(MANIFEST_JSON)
    Manifest.from_files({*path.parent.iterdir()} - {manifest_path}).write(manifest_path)
