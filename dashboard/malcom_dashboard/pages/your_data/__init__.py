"""Your data: how do I bring mine?"""
