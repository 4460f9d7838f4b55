"""python -m Training DATA -o DIRECTORY: train the liver networks on the CPU."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from energyseg.core.errors import InputError
from energyseg.io.atomic import atomic_output_directory
from energyseg.liver.models.candidate_scores import FILE_NAME, write_candidate_scores
from energyseg.liver.models.networks import LiverNetworks
from Training.candidates import TOO_FEW_CANDIDATES_MESSAGE, collect_samples, fit_candidate_scores
from Training.cases import find_cases, read_case, select_fold
from Training.config import DETAIL, ORGAN, ROUND_COUNT, SEGMENTS, SMALL_LESIONS, TrainingConfig
from Training.dataset import Case
from Training.export import export_network
from Training.labelling import label_lesions
from Training.trainer import make_network, sample_inputs, train_network

CALIBRATION_PATCH_COUNT = 24


def train_priors(cases: list[Case], output_directory: Path, effort: float = 1.0) -> None:
    """Write each network for which `cases` have labels, and then the candidate scores.

    Cases without expert lesion labels are labelled by the shipped networks before the first
    round, and by the previous round's networks after that.
    """
    configs = [ORGAN, DETAIL]
    if not any(case.has_vein_types for case in cases):
        configs[1] = replace(DETAIL, output_count=2)
    if any(case.segments.any() for case in cases):
        configs.append(SEGMENTS)
    if 0 < sum(case.has_expert_lesions for case in cases) < len(cases):
        configs.append(SMALL_LESIONS)
    networks = {config: make_network(config) for config in configs}
    for round_index in range(ROUND_COUNT):
        teacher = LiverNetworks(output_directory) if round_index else LiverNetworks()
        cases = [
            case if case.has_expert_lesions else label_lesions(case, teacher) for case in cases
        ]
        for config, network in networks.items():
            selected = _select_cases(cases, config)
            step_count = max(1, round(effort * config.step_counts[round_index]))
            schedule = tqdm(np.arange(step_count) / step_count, config.name, mininterval=10)
            for losses in train_network(network, config, selected, schedule, round_index):
                schedule.set_postfix({n: float(loss) for n, loss in losses.items()}, refresh=False)
            patch_count = min(CALIBRATION_PATCH_COUNT, step_count)
            patches = sample_inputs(config, selected, patch_count)
            export_network(network, patches, output_directory / f"{config.name}.onnx")
    if scores := fit_candidate_scores(collect_samples(cases, LiverNetworks(output_directory))):
        write_candidate_scores(scores, output_directory)
    else:
        print(TOO_FEW_CANDIDATES_MESSAGE)


def _select_cases(cases: list[Case], config: TrainingConfig) -> list[Case]:
    if config is SMALL_LESIONS:
        return [case for case in cases if case.has_expert_lesions]
    return [case for case in cases if config is not SEGMENTS or case.segments.any()]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m Training", description="Train the priors.")
    parser.add_argument(
        "data",
        type=Path,
        help="a directory of cases, each a directory with ct.nii.gz and labels.nii.gz (1 liver, "
        "2 lesion), and optionally vessels.nii.gz and couinaud.nii.gz; with a cases.json, its "
        "train split",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the priors directory")
    parser.add_argument("--effort", type=float, default=1.0, help="fraction of the default steps")
    parser.add_argument(
        "--hold-out",
        type=int,
        nargs=2,
        metavar=("FOLD", "FOLDS"),
        help="exclude every FOLDS-th patient, from number FOLD, for cross-validation",
    )
    parsed = parser.parse_args(arguments)
    try:
        entries = find_cases(parsed.data)
        held_out = select_fold(entries, *parsed.hold_out) if parsed.hold_out else []
        cases = [read_case(entry) for entry in entries if entry not in held_out]
        if not cases:
            raise InputError("Every case is held out. Use more folds, or more patients.")
        # A file that this run does not write would belong to other networks.
        optional_names = [FILE_NAME, f"{SEGMENTS.name}.onnx", f"{SMALL_LESIONS.name}.onnx"]
        with atomic_output_directory(parsed.output, obsolete_names=optional_names) as directory:
            train_priors(cases, directory, parsed.effort)
    except InputError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()
