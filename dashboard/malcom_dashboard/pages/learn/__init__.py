"""Learn: how does it work?"""
