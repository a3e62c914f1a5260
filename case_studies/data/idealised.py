"""The published patterns of the idealised function (Salter et al., 2019, Figure S1)."""

import pandas as pd
import xarray as xr

from ._shared import locate

SOURCE = (
    "It lists the eight patterns of Figure S1 in the supplement of Salter, Williamson, Scinocca "
    "and Kharin (2019), one grid cell a row, in the columns s1, s2 and phi1 to phi8."
)


def patterns() -> xr.DataArray:
    """Return the patterns, for the ``patterns=`` argument in :mod:`bayes_basis.idealised`."""
    table = pd.read_csv(locate("idealised/patterns.csv", SOURCE), index_col=["s1", "s2"])
    return table.astype(float).to_xarray().to_dataarray("pattern").sortby(["s1", "s2"])
