"""How each backend differs, as data."""
