"""The cluster's daemon. It observes the cluster, asks the planner, and makes the writes."""
