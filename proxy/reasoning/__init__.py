"""The three promises, as pure logic: budget, usage and ending."""
