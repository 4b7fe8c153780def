"""Whether a reply is right. No model judges it."""
