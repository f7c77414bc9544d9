"""Worker processes and Ray clusters. Ray is imported only when a cluster is requested."""
