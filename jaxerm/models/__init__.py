"""Models: how parameters turn a row of X into a score."""

from jaxerm.models.linear import Linear, LinearParams

__all__ = ["Linear", "LinearParams"]
