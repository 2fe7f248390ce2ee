"""Debug: is my network sound?"""
