"""Change kubelet configuration on live nodes safely, and see where every value came from."""
