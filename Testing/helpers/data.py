"""The location of the real scans, which are not part of the project."""

import os
from pathlib import Path

DATA_DIRECTORY = Path(
    os.environ.get("ENERGYSEG_DATA", Path(__file__).parents[3] / "shared" / "data")
).resolve()
# Relative to DATA_DIRECTORY: patients with proven HCC, before treatment.
UNTREATED_HCC_DIRECTORIES = (
    "liver/hcctace_002",
    *(f"follow_up/hcctace_{number}_baseline" for number in ("003", "005", "007")),
)
