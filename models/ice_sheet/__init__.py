"""A shallow-ice model of a North-America-like ice sheet, as a stand-in for Glimmer.

The ice is isothermal, and the bed and climate are made up. It is a simulator to practise
calibration on, not a reconstruction of the Laurentide ice sheet.
"""

from .simulator import PRIORS, simulate

__all__ = ["PRIORS", "simulate"]
