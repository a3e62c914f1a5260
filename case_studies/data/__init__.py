"""Loaders for the published data sets that the case studies use, one module a study.

The data belong to other people and are not shipped. Put each study's files in a folder of its own,
named like its module, and point the environment variable ``BAYES_BASIS_DATA`` at their parent.
"""

from . import al5083, ball_drop, famous, idealised, pism, pulmonary, raikoke

__all__ = ["al5083", "ball_drop", "famous", "idealised", "pism", "pulmonary", "raikoke"]
