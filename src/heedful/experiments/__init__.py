"""One job from config to metrics, and the comparison of runs."""
