"""Compare retrievers on your data, and measure their picks against the best there are."""

from openicl_ced.evaluation.result import Comparison

__all__ = ["Comparison"]
