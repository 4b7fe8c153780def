"""Programs that measure thinkgate. They are not tests, and the package does not ship them."""
