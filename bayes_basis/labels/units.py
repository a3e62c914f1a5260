"""Converting between the units that two arrays state. Pint is imported only if they differ."""

import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

# Pint would read "deg C" as an angle times a temperature.
_TEMPERATURE = re.compile(r"\b(?:deg(?:ree)?s?[ _]?(?=[CKF]\b)|deg(?:ree)?s?[ _](?=[CKF]))", re.I)
_SCALES = re.compile(r"\b(?:deg)?(celsius|kelvin|fahrenheit)\b", re.I)
# It would also work out a power of a number, however long that took, and take salinity for a ratio.
_NOT_FOR_PINT = re.compile(r"[\d)]\s*(\*\*|\^|[⁰¹²³⁴-⁹])|psu|salinity", re.I)


class Conversion(NamedTuple):
    """The map x → scale × x + offset."""

    scale: float = 1.0
    offset: float = 0.0

    @property
    def changes(self) -> bool:
        """Whether it is anything but the identity."""
        return self != (1.0, 0.0)

    def __call__(self, values: Any) -> Any:
        """Convert `values`, which come back as they are if the units agree."""
        return values.astype(float) * self.scale + self.offset if self.changes else values

    def check_offset(self, given: Any, reference: Any, what: str) -> None:
        """Refuse to shift temperatures that lie nearer to those of `reference` as they are."""
        if not self.offset:
            return
        usual, target = np.nanmedian(given) * self.scale, np.nanmedian(reference)
        if abs(usual - target) < abs(usual + self.offset - target):
            raise ValueError(
                f"Converting the units of {what} would move its values from about {usual:.3g} to "
                f"{usual + self.offset:.3g}, where the runs have {target:.3g}. If they are "
                "anomalies, set attrs['units_metadata'] = 'temperature: difference'. If not, "
                "correct attrs['units']."
            )


def units_of(array: Any) -> str:
    """Return the units that `array` states, or an empty string."""
    return " ".join(str(getattr(array, "attrs", {}).get("units") or "").split())


def conversion(given: Any, wanted: Any, what: str, *, difference: bool = False) -> Conversion:
    """Return the map from the units of `given` to those of `wanted`.

    An array that states no units is taken to have the other's. A `difference`, such as an sd, is
    scaled but never shifted: 1 degC is then 1 K.
    """
    have, want = units_of(given), units_of(wanted)
    if have == want or not have or not want:
        return Conversion()
    if (found := between(have, want)) is None:
        raise ValueError(
            f"Expected {what} in {want!r}, the units of the runs, got {have!r}, which cannot be "
            "converted to them. Convert the values, or correct attrs['units']."
        )
    stated = any("difference" in str(a.attrs.get("units_metadata")) for a in (given, wanted))
    return Conversion(found.scale) if difference or stated else found


def in_units_of(
    array: xr.DataArray, template: xr.DataArray, what: str, *, power: int = 1
) -> xr.DataArray:
    """Return an sd or a pattern in the units of `template`, or with `power=2` a covariance."""
    if not has_own_units(array) or not (units := units_of(template)):
        return array
    if units_of(array) in map(units_of, array.coords.values()) and not between(
        units_of(array), units
    ):
        return array  # Arithmetic on a coordinate has left its units behind.
    if power == 2 and (root := between(units_of(array), units)):
        # xarray leaves a product with the units of its factors.
        scale = root.scale**2
    else:
        wanted = xr.Variable((), 0, {"units": units if power == 1 else f"({units}) ({units})"})
        scale = conversion(array, wanted, what, difference=True).scale
    return array if scale == 1 else (array * scale).assign_attrs(units="")


def has_own_units(array: Any) -> bool:
    """Say whether an sd or a pattern has units, other than those of a pure number."""
    return units_of(array) not in ("", "1")


@cache
def between(have: str, want: str) -> Conversion | None:
    """Return the linear map between two units, or None if there is none or either is unknown."""
    if have == want:
        return Conversion()
    if _NOT_FOR_PINT.search(have) or _NOT_FOR_PINT.search(want):
        return Conversion() if have.casefold() == want.casefold() == "psu" else None
    from cf_xarray.units import units

    try:
        source, target = (units.Unit(_spelled(text)) for text in (have, want))
        zero, one, far = units.Quantity(np.array([0.0, 1.0, 64.0]), source).to(target).magnitude
    except Exception:  # Pint's parser raises errors of many kinds.
        return None
    scale = float(f"{(far - zero) / 64:.14g}")
    return Conversion(scale, float(zero)) if np.isclose(one - zero, scale, atol=0) else None


def _spelled(text: str) -> str:
    text = _TEMPERATURE.sub("deg", text)
    return _SCALES.sub(lambda found: f"deg{found[1][0].upper()}", text)
