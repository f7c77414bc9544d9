"""What a saved run has explored, and why it may have failed."""
