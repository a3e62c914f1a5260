"""Files that users bring: design tables, and runs in netCDF or Zarr."""
