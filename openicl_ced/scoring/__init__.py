"""CED scores: how much each adapter lowers a query's loss. Higher is better."""

from openicl_ced.scoring.modes import Scorer

__all__ = ["Scorer"]
