"""Compare: which detector is best, and where does it fail?"""
