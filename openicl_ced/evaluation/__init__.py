"""Compare retrievers on your data, and measure their picks against the best there are."""

from openicl_ced.compat import apply_repairs
from openicl_ced.evaluation.analyses import pick_shares, run_oracle
from openicl_ced.evaluation.comparing import compare
from openicl_ced.evaluation.oracle import Oracle
from openicl_ced.evaluation.result import Comparison

__all__ = ["Comparison", "Oracle", "compare", "pick_shares", "run_oracle"]

apply_repairs()
