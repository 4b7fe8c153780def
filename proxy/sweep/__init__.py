"""thinkgate sweep: which budget keeps the answers to a user's own prompts?"""
