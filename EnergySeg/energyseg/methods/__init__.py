"""How methods are declared, and how their inputs are prepared. Imports only numpy."""

from energyseg.core.progress import Progress, ProgressCallback
from energyseg.methods.options import Option, document_options, parse_options, validate_options
from energyseg.methods.registry import DEFAULT_METHOD, METHODS, Job, Method, register_method
from energyseg.methods.result import Result
from energyseg.methods.signature import (
    Image,
    Images,
    Input,
    InputKind,
    Labels,
    Mask,
    Output,
    Points,
    ReferenceLabels,
    Roi,
)

__all__ = [
    "DEFAULT_METHOD",
    "METHODS",
    "Image",
    "Images",
    "Input",
    "InputKind",
    "Job",
    "Labels",
    "Mask",
    "Method",
    "Option",
    "Output",
    "Points",
    "Progress",
    "ProgressCallback",
    "ReferenceLabels",
    "Result",
    "Roi",
    "document_options",
    "parse_options",
    "register_method",
    "validate_options",
]
