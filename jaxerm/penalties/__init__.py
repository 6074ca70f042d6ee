"""Penalties and constraints on coefficients. Add them with `+`."""

from jaxerm.penalties.base import Face, Penalty
from jaxerm.penalties.bounds import Box, NonNegative
from jaxerm.penalties.group import GroupLasso
from jaxerm.penalties.norms import L1, L2, ElasticNet

__all__ = ["L1", "L2", "Box", "ElasticNet", "Face", "GroupLasso", "NonNegative", "Penalty"]
