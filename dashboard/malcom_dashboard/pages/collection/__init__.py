"""Collection: what is in these images?"""
