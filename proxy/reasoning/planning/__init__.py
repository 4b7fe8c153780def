"""Before the first call: the budget, and the request in the backend's dialect."""
