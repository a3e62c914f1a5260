"""What the loaders have in common."""

import os
from pathlib import Path

import pandas as pd


def locate(relative_path: str, source: str) -> Path:
    """Return a path under ``BAYES_BASIS_DATA``, or say where its contents come from."""
    root = os.environ.get("BAYES_BASIS_DATA")
    if not root:
        problem = f"Set BAYES_BASIS_DATA to a folder that holds {relative_path}."
    elif not (path := Path(root, relative_path)).exists():
        problem = f"BAYES_BASIS_DATA is {root}, which does not hold {relative_path}."
    else:
        return path
    raise FileNotFoundError(f"{problem} {source}")


def design_ranges(design: pd.DataFrame) -> dict[str, tuple[float, float]]:
    """Return each column's least and greatest value, for studies that state no prior range."""
    return {str(name): (float(x.min()), float(x.max())) for name, x in design.items()}
