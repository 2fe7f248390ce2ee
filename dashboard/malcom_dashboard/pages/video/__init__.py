"""Video: when did something odd happen?"""
