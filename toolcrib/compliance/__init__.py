"""The audit log's admin pages. They live above the apps because they read the gateway's and the registry's tables."""
