"""The status page: what is thinking now, where the tokens go, and what a budget would do."""
