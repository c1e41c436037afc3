"""Performance profiles and benchmark scores, by the rules of AlgoPerf."""
