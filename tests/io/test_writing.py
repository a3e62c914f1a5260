"""What may be replaced, and names that a file must keep."""

import numpy as np
import pytest
import xarray as xr

import bayes_basis as bb

OBSERVATIONS = bb.Observations(np.arange(3.0), bb.cov.WhiteNoise(sd=1))


@pytest.mark.parametrize("name", ["design.csv", "run.nc"])
def test_save_replaces_only_its_own_files(tmp_path, name):
    path = tmp_path / name
    path.write_text("run,a\n0,1\n") if name == "design.csv" else xr.Dataset({"a": 1}).to_netcdf(
        path
    )
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        bb.save(OBSERVATIONS, path)
    assert path.read_bytes() == before
    bb.save(OBSERVATIONS, path, overwrite=True)
    bb.save(OBSERVATIONS, path)
    path.write_bytes(b"")  # as tempfile leaves it
    bb.save(OBSERVATIONS, path)
    np.testing.assert_array_equal(bb.load(path).values, [0, 1, 2])


@pytest.mark.parametrize("name", ["<a", "a ", " a", "-a", "a\tb", "e\u0301", "θ[0]", "a" * 300])
def test_a_posterior_keeps_any_name(tmp_path, name):
    draws = xr.Dataset({name: (("chain", "draw", f"{name}_dim"), np.eye(2)[..., None])})
    tree = xr.DataTree.from_dict({"posterior": draws.assign_coords({f"{name}_dim": ["x"]})})
    bb.save(tree, tmp_path / "a.nc")
    xr.testing.assert_identical(bb.load(tmp_path / "a.nc"), tree)
