"""Any model on any table."""
