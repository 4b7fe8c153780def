"""thinkgate: the budget holds, the usage is right, the ending is true."""

__version__ = "0.1.0"
