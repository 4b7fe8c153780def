"""thinkgate check: do the three promises hold on a backend, alone and through the proxy?"""
